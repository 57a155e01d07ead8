"""The public names of `forno.dsl.utils`."""

from .dsl.utils import *  # noqa: F403
from .dsl.utils import __all__ as __all__
