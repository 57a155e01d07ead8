"""NVIDIA's assembler, which needs no GPU."""

import ctypes
from functools import cache

from forno.codegen.cuda.ptx import toolkit_file

PTX_INPUT = 2


def cubin(ptx, architecture):
    """Machine code, and what the assembler says of its registers and spills."""
    library, handle = _library(), ctypes.c_void_p()
    options = (ctypes.c_char_p * 3)(f"-arch={architecture}".encode(), b"-Xptxas=-v", b"-no-cache")
    assert not library.nvJitLinkCreate(ctypes.byref(handle), len(options), options)

    def fetch(what):
        size = ctypes.c_size_t()
        library[f"nvJitLinkGet{what}Size"](handle, ctypes.byref(size))
        room = ctypes.create_string_buffer(size.value + 1)
        library[f"nvJitLinkGet{what}"](handle, room)
        return room.raw[: size.value]

    try:
        failed = library.nvJitLinkAddData(handle, PTX_INPUT, ptx, ctypes.c_size_t(len(ptx)), b"kernel")
        assert not (failed or library.nvJitLinkComplete(handle)), fetch("ErrorLog").decode()
        return fetch("LinkedCubin"), fetch("InfoLog").decode()
    finally:
        library.nvJitLinkDestroy(ctypes.byref(handle))


@cache
def _library():
    return ctypes.CDLL(str(toolkit_file("lib*/libnvJitLink.so.*")))
