"""The ops that every graph is made of. They neither cast nor align their operands: the builders beside them do.

Gradients and expansions are written with those builders and with the methods of variables. Nothing here imports the
tensor library, which is built on this package.
"""

from .coercion import Cast
from .contraction import Contract
from .convolution import Convolution
from .elementwise import SCALAR_OPS, Elementwise, Masked, ScalarOp
from .indexing import Gather, Scatter
from .loop import Loop, Pick
from .pooling import Pool
from .reduction import Reduce
from .slicing import Concatenate, Slice, Unslice
from .softmax import LogSoftmax, Softmax
from .sources import Constant, Extent, Input, Iota, Shared, TensorConstant
from .views import Broadcast, Declare, Identity, Opaque, Reshape, Shuffle, ZeroGrad

__all__ = [
    "SCALAR_OPS",
    "Broadcast",
    "Cast",
    "Concatenate",
    "Constant",
    "Contract",
    "Convolution",
    "Declare",
    "Elementwise",
    "Extent",
    "Gather",
    "Identity",
    "Input",
    "Iota",
    "LogSoftmax",
    "Loop",
    "Masked",
    "Opaque",
    "Pick",
    "Pool",
    "Reduce",
    "Reshape",
    "ScalarOp",
    "Scatter",
    "Shared",
    "Shuffle",
    "Slice",
    "Softmax",
    "TensorConstant",
    "Unslice",
    "ZeroGrad",
]
