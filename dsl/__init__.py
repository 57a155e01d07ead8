"""The language: graphs, primitives, gradients, and the tensor and layer libraries."""
