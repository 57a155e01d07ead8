"""The two files of NVIDIA's toolkit that forno uses: its maths library, and the assembler that makes cubins."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ...runtime.cuda.device import DeviceError

PTX_INPUT = 2  # nvJitLinkInputType


def find(pattern: str, package: str) -> Path:
    """A file in NVIDIA's Python packages, or else in an installed toolkit."""
    spec = find_spec("nvidia")
    homes = [Path(folder, "cu13") for folder in (spec and spec.submodule_search_locations) or ()]
    homes += [Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")]
    for path in (path for home in homes for path in sorted(home.glob(pattern))):
        return path
    raise DeviceError(f'this needs the package {package} or a CUDA toolkit: pip install "forno[cuda]"')


def cubin(ptx: bytes, architecture: str) -> tuple[bytes, str]:
    """Machine code, and what the assembler says of its registers and spills."""
    library, handle = _assembler(), ctypes.c_void_p()
    options = (ctypes.c_char_p * 3)(f"-arch={architecture}".encode(), b"-Xptxas=-v", b"-no-cache")
    if library.nvJitLinkCreate(ctypes.byref(handle), len(options), options):
        raise DeviceError(f"NVIDIA's assembler does not know {architecture}")

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        library[f"nvJitLinkGet{what}Size"](handle, ctypes.byref(size))
        room = ctypes.create_string_buffer(size.value + 1)
        library[f"nvJitLinkGet{what}"](handle, room)
        return room.raw[: size.value]

    try:
        failed = library.nvJitLinkAddData(handle, PTX_INPUT, ptx, ctypes.c_size_t(len(ptx)), b"kernel")
        if failed or library.nvJitLinkComplete(handle):
            raise DeviceError(f"a fault in forno: NVIDIA's assembler refused a kernel: {fetch('ErrorLog').decode()}")
        return fetch("LinkedCubin"), fetch("InfoLog").decode()
    finally:
        library.nvJitLinkDestroy(ctypes.byref(handle))


@cache
def _assembler() -> ctypes.CDLL:
    return ctypes.CDLL(str(find("lib*/libnvJitLink.so.13", "nvidia-nvjitlink")))
