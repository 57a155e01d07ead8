"""The public names of `forno.dsl.printing`."""

from .dsl.printing import *  # noqa: F403
from .dsl.printing import __all__ as __all__
