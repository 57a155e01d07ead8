"""Functions of symbolic tensors, under Theano's names and NumPy's. Usually imported as `T`."""

# ruff: noqa: F403
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from ..pickling import name_closures as _name_closures
from ..primitives import TensorConstant as TensorConstant
from ..types import TensorType as TensorType
from ..variable import TensorVariable as TensorVariable
from . import extra_ops as extra_ops
from . import linalg as linalg
from . import nnet as nnet
from . import xlogx as xlogx
from .arithmetic import *
from .creation import *
from .joining import *
from .operands import *
from .products import *
from .reductions import *
from .running import *
from .selection import *
from .shaping import *
from .sorting import *
from .special import *
from .subscripts import *
from .symbols import *

nlinalg, newaxis = linalg, None

_name_closures(vars())
