"""The kernel language: its printer, types, intrinsics and maths, and Numba's part in compiling it."""
