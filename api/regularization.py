"""The public names of `forno.dsl.regularization`."""

from .dsl.regularization import *  # noqa: F403
from .dsl.regularization import __all__ as __all__
