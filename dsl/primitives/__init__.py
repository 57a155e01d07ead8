"""The ops that every graph is made of. They neither cast nor align their operands: the builders beside them do.

Gradients and expansions are written with those builders and with the methods of variables. Nothing here imports the
tensor library, which is built on this package.
"""

from .branching import InBranch, Predicate
from .coercion import Cast
from .contraction import Contract
from .convolution import Convolution
from .elementwise import SCALAR_OPS, Elementwise, Masked, ScalarOp
from .indexing import Gather, Scatter
from .pooling import Pool
from .reduction import Reduce
from .scan import Pick, Scan
from .slicing import Concatenate, Slice, Unslice
from .softmax import LogSoftmax, Softmax
from .sources import Const, Extent, Input, Iota, Shared, TensorConstant
from .views import Broadcast, Declare, Identity, Opaque, Reshape, Shuffle, ZeroGrad

__all__ = [
    "SCALAR_OPS",
    "Broadcast",
    "Cast",
    "Concatenate",
    "Const",
    "Contract",
    "Convolution",
    "Declare",
    "Elementwise",
    "Extent",
    "Gather",
    "Identity",
    "InBranch",
    "Input",
    "Iota",
    "LogSoftmax",
    "Masked",
    "Opaque",
    "Pick",
    "Pool",
    "Predicate",
    "Reduce",
    "Reshape",
    "ScalarOp",
    "Scan",
    "Scatter",
    "Shared",
    "Shuffle",
    "Slice",
    "Softmax",
    "TensorConstant",
    "Unslice",
    "ZeroGrad",
]
