"""The parts of Theano and Lasagne that forno leaves out, each with what to use in its place."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

from ..runtime.values.origin import located
from . import UnsupportedError
from .modules import Names, refused

_OPS = "Write the operation as an expression of tensor functions. OpFromGraph can give it a gradient of your own."
_TYPES = "Use TensorType, with a real dtype."
_COMPILER = "The compiler takes no plug-ins. `f.explain()` shows what it did."
_PICTURES = "Use theano.printing.debugprint, or `f.explain()` for a compiled function."
_GPU = "Use theano.tensor.nnet.conv2d, theano.tensor.signal.pool.pool_2d and the other tensor functions."
_RANDOM = "Use theano.tensor.shared_randomstreams.RandomStreams."
_SPARSE = "Only inputs can be sparse. Multiply them by dense weights with theano.sparse.dot."
_COMPLEX = "Keep the real and imaginary parts in two tensors."

_PICKLES = "Under Theano, save the arrays that get_value or get_all_param_values gives, and load those."
_FACTORS = "Evaluate the matrix, and use numpy.linalg or scipy.linalg on the array."

_GPU_OPS = "GpuAlloc GpuAllocEmpty HostFromGpu gpu_alloc_empty gpu_contiguous gpu_from_host host_from_gpu"
_DNN_OPS = "GpuDnnConv GpuDnnConv3d GpuDnnConvDesc GpuDnnConvGradI GpuDnnConvGradW GpuDnnPool GpuDnnSoftmax"

_TABLE = [
    ("theano", "Apply Op OpenMPOp as_op", _OPS),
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
    ("theano.gradient", "DisconnectedType grad_not_implemented grad_undefined", _OPS),
    ("theano.printing", "pydotprint", _PICTURES),
    ("theano.sandbox.cuda", "CudaNdarray CudaNdarrayType GpuOp", _GPU),
    ("theano.sandbox.cuda.basic_ops", f"{_GPU_OPS} as_cuda_ndarray_variable", _GPU),
    ("theano.sandbox.cuda.blas", "GpuCorrMM", _GPU),
    ("theano.sandbox.cuda.dnn", _DNN_OPS, _GPU),
    ("theano.sandbox.cuda.rng_curand", "CURAND_RandomStreams", _RANDOM),
    ("theano.sandbox.cuda.var", "CudaNdarraySharedVariable", _GPU),
    ("theano.scalar", "BinaryScalarOp ScalarOp UnaryScalarOp", _OPS),
    ("theano.sparse", "csc_from_dense csr_from_dense hstack sampling_dot true_dot vstack", _SPARSE),
    ("theano.tensor", "Elemwise", _OPS),
    ("theano.tensor", "cmatrix complex cscalar cvector imag zmatrix zscalar zvector", _COMPLEX),
    ("theano.tensor.elemwise", "Elemwise", _OPS),
    ("theano.tensor.nlinalg", "eig eigh pinv qr svd", _FACTORS),
    ("theano.tensor.slinalg", "eigvalsh expm", _FACTORS),
    ("theano.tensor.opt", "register_canonicalize register_specialize register_stabilize", _COMPILER),
]


def refusals(package: str) -> list[dict[str, Names]]:
    """The tables of stand-ins for "theano" or "lasagne", to give to `provide`."""
    return [{path: refused(path, names, advice)} for path, names, advice in _TABLE if path.startswith(package)]


def refuse_internals(function_class: type) -> None:
    """Refuse what is not reached through a module: a function's `maker`, and pickles that Theano wrote."""

    def maker(function: object) -> NoReturn:
        raise _NoAttribute(located(f"forno has no Function.maker. {_COMPILER}"))

    # forno's own objects are pickled under forno's names, so any class from `theano` marks one of Theano's.
    def audit_pickles(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "pickle.find_class" and arguments[0].partition(".")[0] == "theano":
            raise UnsupportedError(
                located(f"forno cannot load Theano's own objects, such as {arguments[1]}. {_PICKLES}")
            )

    setattr(function_class, "maker", property(maker))  # noqa: B010
    sys.addaudithook(audit_pickles)


class _NoAttribute(UnsupportedError, AttributeError):
    """So that `hasattr` still answers."""
