"""The public names of `forno.dsl.init`."""

from .dsl.init import *  # noqa: F403
from .dsl.init import __all__ as __all__
