"""Prints scheduled loop nests in the GPU's kernel language."""
