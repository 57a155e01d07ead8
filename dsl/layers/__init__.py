"""Layers: objects that hold parameters and know how to turn an input expression into an output expression."""

# ruff: noqa: F403
from .attention import *
from .base import *
from .conv import *
from .dense import *
from .embedding import *
from .helper import *
from .input import *
from .merge import *
from .noise import *
from .normalization import *
from .pool import *
from .recurrent import *
from .shape import *
from .special import *
from .transformer import *
