"""The public names of `forno.dsl.layers`."""

from .dsl.layers import *  # noqa: F403
