"""The parts of Theano and Lasagne that forno leaves out, each with what to use in its place."""

from __future__ import annotations

from .modules import Names, refused

_OPS = "Write the operation as an expression of tensor functions. OpFromGraph can give it a gradient of your own."
_TYPES = "Use TensorType, with a real dtype."
_COMPILER = "The compiler takes no plug-ins. `f.explain()` shows what it did."
_PICTURES = "Use theano.printing.debugprint, or `f.explain()` for a compiled function."
_GPU = "Use theano.tensor.nnet.conv2d, theano.tensor.signal.pool.pool_2d and the other tensor functions."
_RANDOM = "Use theano.tensor.shared_randomstreams.RandomStreams."
_LOOPS = "For a fixed number of steps, use a Python loop or lasagne.utils.unroll_scan."
_SPARSE = "Use dense tensors, or index a matrix of weights with integers."
_COMPLEX = "Keep the real and imaginary parts in two tensors."

_GPU_OPS = "GpuAlloc GpuAllocEmpty HostFromGpu gpu_alloc_empty gpu_contiguous gpu_from_host host_from_gpu"
_DNN_OPS = "GpuDnnConv GpuDnnConv3d GpuDnnConvDesc GpuDnnConvGradI GpuDnnConvGradW GpuDnnPool GpuDnnSoftmax"

_RECURRENT = "CustomRecurrentLayer Gate GRULayer LSTMLayer RecurrentLayer"

_TABLE = [
    ("lasagne.layers", _RECURRENT, _LOOPS),
    ("lasagne.layers.recurrent", _RECURRENT, _LOOPS),
    ("theano", "foldl foldr map reduce scan", _LOOPS),
    ("theano", "Apply Op OpenMPOp", _OPS),
    ("theano", "Generic Type", _TYPES),
    ("theano", "CLinker FunctionGraph Linker PerformLinker", _COMPILER),
    ("theano.compile.ops", "as_op", _OPS),
    ("theano.d3viz", "d3viz", _PICTURES),
    ("theano.gof", "Apply COp Op OpenMPOp", _OPS),
    ("theano.gof", "Generic Type", _TYPES),
    ("theano.gof", "FunctionGraph Linker Optimizer local_optimizer", _COMPILER),
    ("theano.gof.op", "COp Op", _OPS),
    ("theano.gof.opt", "Optimizer local_optimizer", _COMPILER),
    ("theano.gpuarray.basic_ops", f"{_GPU_OPS} as_gpuarray_variable", _GPU),
    ("theano.gpuarray.dnn", _DNN_OPS, _GPU),
    ("theano.printing", "pydotprint", _PICTURES),
    ("theano.sandbox.cuda", "CudaNdarray CudaNdarrayType GpuOp", _GPU),
    ("theano.sandbox.cuda.basic_ops", f"{_GPU_OPS} as_cuda_ndarray_variable", _GPU),
    ("theano.sandbox.cuda.blas", "GpuCorrMM", _GPU),
    ("theano.sandbox.cuda.dnn", _DNN_OPS, _GPU),
    ("theano.sandbox.cuda.rng_curand", "CURAND_RandomStreams", _RANDOM),
    ("theano.scalar", "BinaryScalarOp ScalarOp UnaryScalarOp", _OPS),
    ("theano.scan_module", "until", _LOOPS),
    ("theano.sparse", "csc_matrix csr_matrix dot structured_dot", _SPARSE),
    ("theano.tensor", "Elemwise", _OPS),
    ("theano.tensor", "cmatrix complex cscalar cvector imag zmatrix zscalar zvector", _COMPLEX),
    ("theano.tensor.opt", "register_canonicalize register_specialize register_stabilize", _COMPILER),
]


def refusals(package: str) -> list[dict[str, Names]]:
    """The tables of stand-ins for "theano" or "lasagne", to give to `provide`."""
    return [{path: refused(path, names, advice)} for path, names, advice in _TABLE if path.startswith(package)]
