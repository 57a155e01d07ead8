"""Builds packages and uses them as their users would."""

import importlib.util
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.aot.c.linking import find_compiler
from forno.codegen.target import host_families

HERE = Path(__file__).parent
BEST = host_families()[0]

_numbers = itertools.count()


def imported(folder):
    """The package in `folder`, afresh."""
    spec = importlib.util.spec_from_file_location(f"package{next(_numbers)}", folder / "__init__.py")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build(functions, folder, **options):
    return imported(forno.compile(functions, folder, **{"target": BEST} | options))


def scaler(size=3):
    """Two functions with few and small programs."""
    x, w = T.vector("x"), forno.shared(np.arange(size, dtype="float32"), "w")
    return {"scale": forno.function([x], x * w), "grow": forno.function([], updates={w: w + 1})}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def output_of(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def c_program(source, packages, program, machine=None):
    compiler = find_compiler(machine) if machine else [shutil.which("cc") or pytest.skip("there is no cc")]
    linking = ["-pthread"]
    for package in packages:
        linking += [f"-I{package}", f"-L{package}", f"-l{package.name}", f"-Wl,-rpath,{package}"]
    output_of(*compiler, "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", source, *linking, "-o", program)
    return program


def loader_in_c(package):
    """A function that has the C library load files. For each it gives the error, or the weights as C saves them."""
    from safetensors.numpy import load_file  # here, so that `make gpu-check` does not need it

    source, program = package.with_name(f"{package.name}-loader.c"), package.with_name(f"{package.name}-loader")
    source.write_text((HERE / "loader.c").read_text().replace("PACKAGE", package.name))
    c_program(source, [package], program)

    def load(*paths):
        messages = output_of(program, package / "weights.safetensors", *paths, errors="replace").split("\0")[:-1]
        return [message or load_file(f"{path}.by-c") for message, path in zip(messages, paths, strict=True)]

    return load


def with_numpy_alone(script, *folders, cwd):
    """The output of a Python that sees NumPy and `folders`, and no other package."""
    site, home = cwd / "site", Path(np.__file__).parent
    site.mkdir(exist_ok=True)
    for each in (home, home.with_name("numpy.libs")):
        if each.exists() and not (site / each.name).exists():
            (site / each.name).symlink_to(each)
    start = (
        f"import sys, importlib.util; sys.path += {list(map(str, (site, *folders)))!r}\n"
        "assert not any(map(importlib.util.find_spec, ['forno', 'numba', 'llvmlite']))\n"
    )
    return output_of(sys.executable, "-I", "-S", "-c", start + script, cwd=cwd)
