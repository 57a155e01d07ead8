"""Prints scheduled loop nests in the kernel language."""
