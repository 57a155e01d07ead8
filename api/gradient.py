"""The public names of `forno.dsl.gradient`."""

from .dsl.gradient import *  # noqa: F403
from .dsl.gradient import __all__ as __all__
