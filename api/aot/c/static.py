"""A model as a static library, with its header and a package file for CMake."""

from __future__ import annotations

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from string import Template

from .header import NATIVE
from .linking import BuildError

ZIG = (sys.executable, "-m", "ziglang")
# Each function has a section of its own, so that a program's linker can drop those that it does not call.
FLAGS = ("-std=gnu11", "-Os", "-g0", "-fno-asynchronous-unwind-tables", "-ffunction-sections", "-fdata-sections")


def run_tool(tool: Sequence[str], options: Sequence[str], inputs: Mapping[str, bytes], output: str) -> bytes:
    """The file `output` that a tool makes in a folder of `inputs`, whose names are its last arguments."""
    with tempfile.TemporaryDirectory(prefix="forno-link-") as folder:
        for name, content in inputs.items():
            Path(folder, name).write_bytes(content)
        command = [*tool, *options, *inputs]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if result.returncode:
            error = BuildError(f"{shlex.join(tool)} failed:\n{result.stderr.strip()[-2000:]}")
            raise error from subprocess.CalledProcessError(result.returncode, command, stderr=result.stderr)
        return Path(folder, output).read_bytes()


def compile_source(compiler: Sequence[str], flags: Sequence[str], source: str, public_names: Collection[str]) -> bytes:
    """The library's object file. Only the compiler knows all the names that the system's headers take."""
    options = [*FLAGS, *flags, "-c", "-o", "library.o"]
    try:
        return run_tool(compiler, options, {"library.c": source.encode()}, "library.o")
    except BuildError as error:
        first_error = re.search(r"error: .*\n.*", getattr(error.__cause__, "stderr", ""))
        if taken := [
            word for word in re.findall(r"\w+", first_error[0] if first_error else "") if word in public_names
        ]:
            raise ValueError(f"{taken[0]} already has a meaning in C; rename the function or the folder") from None
        raise


def static_files(prefix: str, objects: Sequence[bytes], needs: Sequence[str], is_native: bool) -> dict[str, bytes]:
    """`needs` are the system's libraries. Objects stay apart, so that two models in one program share equal kernels."""
    has_ar = shutil.which("ar") and (is_native or not find_spec("ziglang"))
    if not has_ar and not find_spec("ziglang"):
        raise BuildError("a static library needs an archiver: install ar, or pip install ziglang")
    name, members = f"lib{prefix}.a", {f"{number}.o": code for number, code in enumerate(objects)}
    archive = run_tool([*(() if has_ar else ZIG), "ar"], ["rcs", name], members, name)
    package = Template((NATIVE / "config.cmake").read_text()).substitute(
        prefix=prefix, archive=name, needs=";".join(needs)
    )
    return {name: archive, f"{prefix}Config.cmake": package.encode()}
