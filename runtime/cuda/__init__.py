"""Runs programs on a GPU. It needs NumPy and NVIDIA's driver, which is loaded when a function first asks for it."""
