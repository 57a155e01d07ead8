"""A GPU made of NumPy, which runs the kernel source itself and is far stricter than a real one."""

from .device import Emulator
from .memory import KernelFault

__all__ = ["Emulator", "KernelFault"]
