"""Kernels to PTX, which the driver turns into machine code. None of it needs a GPU."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path

import llvmlite.binding as llvm

from ...runtime.cuda.device import DeviceError
from ...runtime.cuda.program import ENTRY, CudaKernel
from .. import cache
from ..llvm import machine
from ..target import CUDA, NVPTX64, Isa, Target

ARCHITECTURES = ("sm_80", "sm_90")  # newer cards run the PTX of older ones
LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"
PTX_VERSION = "+ptx78"  # that of CUDA 11.8, the first with sm_90


def architecture(capability: tuple[int, int]) -> str:
    """The newest of `ARCHITECTURES` that a card runs."""
    return ARCHITECTURES[capability >= (9, 0)]


def ptx(kernel: CudaKernel, architecture: str) -> bytes:
    key = cache.key("ptx", repr(kernel), architecture)
    if (code := cache.load(key)) is None:
        from .intrinsics import llvm_text

        target = Target(Isa(NVPTX64, architecture, PTX_VERSION, 16, 255, has_fma=True, has_masks=True), CUDA)
        text = _with_libdevice(llvm_text(kernel, target), target)
        code = machine.assembly(text, target, level=3, unroll=True).encode()
        cache.store(key, code)
    return code


def _with_libdevice(text: str, target: Target) -> str:
    """Where CPU kernels call the C library, these take NVIDIA's functions of the same names."""
    module = llvm.parse_assembly(text)
    missing = [each for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")]
    if not missing:
        return text
    for function in missing:
        function.name = f"__nv_{function.name}"
    library = llvm.parse_bitcode(toolkit_file(LIBDEVICE).read_bytes())
    module.triple, module.data_layout = library.triple, library.data_layout
    module.link_in(library)
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != ENTRY and not each.name.startswith("llvm."):
            each.linkage = llvm.Linkage.internal
    return str(module)


def toolkit_file(pattern: str) -> Path:
    """A file of NVIDIA's toolkit, from its Python packages or else from an installation."""
    spec = find_spec("nvidia")
    homes = [Path(folder, "cu13") for folder in (spec and spec.submodule_search_locations) or ()]
    homes.append(Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda"))
    if path := next((path for home in homes for path in sorted(home.glob(pattern))), None):
        return path
    raise DeviceError(f'{pattern} is missing. Run pip install "nvidia-nvvm==13.*", or set CUDA_HOME to a CUDA toolkit')
