"""The language: graphs, primitives, gradients, and the tensor and layer libraries."""

# Variables' methods and primitives' gradients call the tensor library, which is made of variables and primitives.
# Starting from the library lets them name it while it is still loading.
from . import tensor as tensor
