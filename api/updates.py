"""The public names of `forno.dsl.updates`."""

from .dsl.updates import *  # noqa: F403
from .dsl.updates import __all__ as __all__
