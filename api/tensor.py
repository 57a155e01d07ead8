"""Functions of symbolic tensors, under Theano's names and NumPy's. Usually imported as `T`."""

import sys

from .dsl.gradient import Lop as Lop
from .dsl.gradient import Rop as Rop
from .dsl.gradient import grad as grad
from .dsl.gradient import hessian as hessian
from .dsl.gradient import jacobian as jacobian
from .dsl.tensor import *  # noqa: F403
from .dsl.tensor import extra_ops, linalg, nnet, xlogx

# As `os.path` does, so that `from forno.tensor.nnet import softmax` works.
_MODULES = {"extra_ops": extra_ops, "linalg": linalg, "nlinalg": linalg, "nnet": nnet, "xlogx": xlogx}
sys.modules.update({f"{__name__}.{name}": module for name, module in _MODULES.items()})
