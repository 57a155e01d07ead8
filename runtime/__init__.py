"""Loads and calls compiled programs. It needs NumPy alone."""
