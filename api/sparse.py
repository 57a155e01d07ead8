"""The public names of `forno.dsl.sparse`."""

from .dsl.sparse import *  # noqa: F403
from .dsl.sparse import __all__ as __all__
