"""Random programs that hold the compiler to the reference evaluator. For a long run, in the root of the checkout:

    python -m tests.random_graphs --first 0 --count 5000

It shrinks each program that fails to a short script, which runs by itself with that folder on its path.
"""

import numpy as np

import forno.tensor as T
from forno import ifelse, updates
from forno.random import RandomStreams
from forno.tensor import nnet

from .comparison import argument, compare, constant, grad, looped, variable

__all__ = [
    "RandomStreams",
    "T",
    "argument",
    "compare",
    "constant",
    "grad",
    "ifelse",
    "looped",
    "nnet",
    "np",
    "updates",
    "variable",
]
