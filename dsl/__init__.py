"""The language: graphs, primitives, gradients, and the tensor and layer libraries."""

from . import methods as methods  # attaches the operators and methods of variables
