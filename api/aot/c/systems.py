"""How a library is built, named and packaged for each operating system."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ...codegen.target import FAMILIES, LINUX, MACOS, WINDOWS, Platform, host_families, host_platform


class System(NamedTuple):
    name: str  # as it is in --target
    zig_name: str
    wheel_tags: Mapping[str, str]  # for each architecture that it is supported on
    sources: tuple[str, ...]  # they define the functions of system.h
    libraries: tuple[str, ...]  # those of the system that the library needs
    library: str  # the shared library's file, where {} is the prefix
    export_list: Callable[[Sequence[str]], str]  # the text of the file exports.def
    link_options: tuple[str, ...]  # {0} is the library's file, and {1} its companion
    compile_options: tuple[str, ...] = ("-fPIC",)
    companions: tuple[str, ...] = ()  # other files that the linker writes
    runtime_sources: tuple[str, ...] = ()  # each is an object of its own, which a static link may do without


SYSTEMS = {
    LINUX: System(
        "linux",
        "linux-gnu.2.28",  # Zig links for any glibc, and this is the oldest that NumPy's wheels run on
        {"x86_64": "linux_x86_64", "aarch64": "linux_aarch64"},
        ("limits.c", "posix.c"),
        ("pthread", "m"),
        "lib{}.so",
        lambda names: f"{{ global: {'; '.join(names)}; local: *; }};\n",
        (
            *("-s", "-Wl,-soname,{0}", "-Wl,--version-script=exports.def"),
            "-Wl,-z,now",  # no symbol is looked up during a call
            "-Wl,-z,nodelete",  # the pool's workers never end, so their code must stay
            *("-Wl,-z,defs", "-Wl,-z,noexecstack", "-Wl,--as-needed"),
        ),
    ),
    MACOS: System(
        "macos",
        "macos.11.0",
        {"aarch64": "macosx_11_0_arm64"},
        ("macos.c", "posix.c"),
        (),
        "lib{}.dylib",
        lambda names: "".join(f"_{name}\n" for name in names),
        ("-mmacosx-version-min=11.0", "-Wl,-install_name,@rpath/{0}", "-Wl,-exported_symbols_list,exports.def"),
        compile_options=("-mmacosx-version-min=11.0",),
    ),
    WINDOWS: System(
        "windows",
        "windows-gnu",
        {"x86_64": "win_amd64"},
        ("windows.c",),
        ("advapi32",),
        "{}.dll",
        lambda names: "\n".join(["EXPORTS", *names, ""]),
        (
            "-s",
            "-nostdlib",
            "-Wl,--entry=forno_dll_entry",
            "-lkernel32",
            "-lucrtbase",
            "exports.def",
            "-Wl,--out-implib,{1}",
        ),
        compile_options=("-funwind-tables",),  # Windows needs them to walk a stack
        companions=("{}.lib",),
        runtime_sources=("windows_runtime.c",),
    ),
}


def host_architecture() -> str:
    return FAMILIES[host_families()[0]].isa.architecture.name


def is_host(architecture: str, platform: Platform) -> bool:
    return (architecture, platform) == (host_architecture(), host_platform())
