"""Graphs to kernels to machine code."""
