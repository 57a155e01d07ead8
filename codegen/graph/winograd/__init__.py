"""Winograd's convolution, which needs up to four times fewer multiplications than the direct sum."""
