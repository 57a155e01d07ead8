"""Lets pickles from earlier releases load. Unpickling anything of forno's imports `forno` first, and so this."""

import sys

from .runtime.values import origin

sys.modules["forno.dsl.origin"] = origin
