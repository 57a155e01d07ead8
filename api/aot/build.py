"""`forno.compile`: functions become a Python package and a C library."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from ..codegen.cuda.ptx import ARCHITECTURES
from ..codegen.target import (
    AARCH64,
    FREESTANDING,
    LINUX,
    NARROW_DTYPES,
    WEB,
    Platform,
    families_by_architecture,
    host_platform,
)
from ..dsl.collective import has_average
from ..dsl.graph import Array
from ..functions import Function
from ..runtime import weights as weight_files
from ..runtime.cpu.pool import thread_count
from ..runtime.files import Filename, write_atomically
from ..runtime.package.manifest import EstimatorEntry, digest
from ..runtime.package.reading import MANIFEST, WEIGHTS, checksum, manifest_checksum
from ..shapes.family import Shapes, families
from ..weight_names import Identified, are_trained, identify, values_of, were_set
from .c.hosted import hosted_files
from .c.linking import find_compiler
from .c.systems import SYSTEMS, host_architecture
from .description import describe_functions
from .folder import Folder
from .freestanding.microcontroller import microcontroller_library
from .freestanding.wasm import wasm_module
from .gpu_programs import GpuMaker, gpu_files
from .job import Job, Product, builds_of, source_files
from .names import c_prefix, python_identifier
from .package import python_files, wheel, wheel_name
from .precision import CalibrationData, Narrowed, in_precision, narrow_dtypes
from .programs import compile_targets, with_variants
from .roles import with_checked_loss
from .validation import Splits

TARGETS = families_by_architecture()
ANY_MACHINE = "any"  # for a package whose code is all a GPU's


class Weights(NamedTuple):
    values: dict[str, Array]
    provenance: str  # where they came from
    in_place: bool = False  # whether they are in a file that the user put in the folder


@runtime_checkable
class Exportable(Protocol):
    """A fitted estimator."""

    def exported(self) -> tuple[dict[str, Function], EstimatorEntry]: ...


def compile(
    functions: Mapping[str, Function] | Exportable,
    folder: Filename,
    *,
    only: Iterable[str] | None = None,
    weights: Filename | None = None,
    shapes: Shapes | None = None,
    precision: str | None = None,
    calibration: CalibrationData | None = None,
    target: str | Sequence[str] | None = None,
    threads: int | None = None,
    wheel_version: str | None = None,
    embed_weights: bool = False,
    ram: int | None = None,
    quiet: bool = False,
) -> Path:
    """Compile functions ahead of time, into a folder that is both a Python package and a C library.

    The package trains and predicts with NumPy alone, and compiles nothing at run time. Building needs a C compiler or
    the `ziglang` package to link with. A build that fails leaves the folder as it was.

    Parameters
    ----------
    functions : dict from str to Function, or a fitted estimator
        The functions, under the names that the package gives them. They go on sharing their variables. An estimator
        from `forno.estimators` gives `predict` and, if it classifies, `predict_proba`.
    folder : str or path
        Where to build. Its name is the package's, and the prefix of the C names.
    only : iterable of str, optional
        The names of the functions to build. By default all are built.
    weights : str or path, optional
        A safetensors file from which the package starts, in place of the variables' current values.
    shapes : dict from str to tuple, optional
        Inputs' shapes by name, with None for a size that may vary, such as `{"x": (None, 784)}`. By default the first
        axis may vary, and the other sizes come from the graph.
    precision : {"float32", "bfloat16", "int8", "tf32"}, optional
        By default each function keeps its own. "bfloat16" also stores the weights that no function updates in 16 bits,
        and "int8" applies `forno.quantize`. The given functions and variables stay as they are.
    calibration : str, path or dict, optional
        For "int8", an .npz file or a dict that has a typical array for each input, under the input's name.
    target : str or sequence of str, optional
        "avx512", "avx2", "baseline", or "x86_64" for all three; "aarch64"; or a GPU, "sm_80" or "sm_90", for a package
        with no C library. The default is this machine's kind of CPU. For another operating system, put its name first,
        as in "windows-x86_64", "macos-arm64" or "linux-avx2". In place of a package, "wasm32" gives a JavaScript
        module, and "cortex-m4", "cortex-m55" or "riscv32" a static library for a microcontroller; these need `ziglang`.
    threads : int, optional
        The number of threads to tune for: by default this machine's, and at least 2. The code runs on any number.
    wheel_version : str, optional
        If given, a wheel of this version is also written, beside the folder.
    embed_weights : bool, default False
        Whether the library holds the weights too, so that a program needs no file. A microcontroller's always does.
    ram : int, optional
        The bytes of RAM that a microcontroller can spare. The build fails if the model needs more.
    quiet : bool, default False
        Whether to print neither progress nor a summary.

    Returns
    -------
    pathlib.Path
        The folder.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> x = T.scalar("x")
    >>> with tempfile.TemporaryDirectory() as parent:
    ...     folder = forno.compile({"double": forno.function([x], 2 * x)}, pathlib.Path(parent, "net"), quiet=True)
    ...     [(folder / name).exists() for name in ("__init__.py", "weights.safetensors", "net.h")]
    [True, True, True]
    """
    functions, estimator = functions.exported() if isinstance(functions, Exportable) else (functions, None)
    chosen, identified = choose(functions, only)
    if parallel := [name for name, function in chosen.items() if has_average(function.computation)]:
        raise ValueError(f"{parallel[0]!r} averages across MPI ranks, which a compiled package cannot do")
    machine, platform, targets = _targets(target)
    for_gpu, has_python = machine == ANY_MACHINE, not platform.is_freestanding
    _check_options(targets[0], threads, wheel_version, embed_weights, ram)
    compiler = find_compiler(machine, platform) if has_python and not for_gpu else []
    destination, wheel_file = Folder(Path(os.path.abspath(folder))), None
    if wheel_version is not None:
        tag = ANY_MACHINE if for_gpu else SYSTEMS[platform].wheel_tags[machine]
        wheel_file = wheel_name(destination.path.name, wheel_version, tag)
    fitted = estimator and weights is None
    if fitted:
        state = Weights(values_of(identified.variables), "the estimator's")
    else:
        state = _weights(identified, weights, destination)

    def report(line: str) -> None:
        if not quiet:
            print(line, flush=True)

    narrowed = in_precision(Narrowed(chosen, identified, state.values), precision, calibration, report)
    chosen, identified, stored = narrowed
    is_in_place = state.in_place and all(array is state.values.get(name) for name, array in stored.items())
    *_, targets = _targets(target, narrow_dtypes(chosen.values()))
    prefix = c_prefix(destination.path.name)
    job = Job(chosen, identified, narrowed.values, shapes or {}, targets, prefix, embed_weights, estimator, report)
    if has_python:
        product = _package(job, destination.path.name, compiler, platform, threads or max(thread_count(), 2))
    else:
        product = wasm_module(job) if platform is WEB else microcontroller_library(job, ram)
    manifest, files, built, notes = product
    weight_file = {WEIGHTS: b"".join(weight_files.pieces(stored, identified.identities))}
    files |= {} if is_in_place else weight_file
    manifest["files"] = {name: digest(content) for name, content in files.items()}
    manifest["checksum"] = manifest_checksum(manifest)
    files[MANIFEST] = json.dumps(manifest).encode()

    destination.install(files, weight_file[WEIGHTS])
    lines = [f"Built {folder}: {built}, for {', '.join(targets)}"]
    lines += [*notes, f"Weights: {state.provenance}"]
    if job.streaming and not for_gpu:
        lines.append(f"Streaming state: {', '.join(job.streaming)}")
    lines += [f"Kept the old {old} as {new}" for old, new in destination.kept.items()]
    if wheel_file:
        write_atomically(destination.path.with_name(wheel_file), [wheel(wheel_file, files | weight_file)])
        lines.append(f"Wheel: {destination.path.with_name(wheel_file)}")
    report("\n".join(lines))
    return destination.path


def choose(functions: Mapping[str, Function], names: Iterable[str] | None) -> tuple[dict[str, Function], Identified]:
    """The functions with these names, and their variables, which keep the names that they have among all."""
    if not isinstance(functions, Mapping) or not functions:
        raise TypeError(f"expected a dict of names and functions, such as {{'train': train}}, but got {functions!r}")
    for name, function in functions.items():
        if not isinstance(name, str) or not isinstance(function, Function):
            raise TypeError(f"expected a name and what forno.function returns, but got {name!r} and {function!r}")
    wanted = [names] if isinstance(names, str) else list(names or functions)
    if unknown := [name for name in wanted if name not in functions]:
        raise ValueError(f"there is no function {unknown[0]!r}; there are {', '.join(map(repr, functions))}")
    chosen = {name: function for name, function in functions.items() if name in wanted}
    used = {variable.storage for function in chosen.values() for variable in function.get_shared()}
    return chosen, identify(functions.values()).only(used)


def _check_options(
    target: str, threads: int | None, wheel_version: str | None, embed_weights: bool, ram: int | None
) -> None:
    """Refuses what the target has no use for."""
    for name, number in ("threads", threads), ("ram", ram):
        if number is not None and (not isinstance(number, int) or number < 1):
            raise ValueError(f"{name} must be a whole number from 1 up, not {number!r}")
    if target in ARCHITECTURES and embed_weights:
        raise ValueError("a package for a GPU has no C library to embed the weights in")
    if target in FREESTANDING and threads not in (None, 1):
        raise ValueError(f"a build for {target} has one thread, so it cannot be tuned for {threads}")
    if target in FREESTANDING and wheel_version is not None:
        raise ValueError(f"a build for {target} has no Python package, so it cannot be a wheel")
    if ram is not None and not (target in FREESTANDING and FREESTANDING[target].platform.has_little_memory):
        raise ValueError(f"ram is for a microcontroller; on {target} a model's memory grows as calls need it")


def _package(job: Job, name: str, compiler: Sequence[str], platform: Platform, threads: int) -> Product:
    """A Python package: for a GPU if there is no `compiler`, and otherwise with a C library."""
    found = families(job.functions, job.shapes)
    splits = Splits(job.functions, found)
    found |= splits.families
    code = compile_targets(found, job.targets, threads, job.report, None if compiler else GpuMaker, platform)
    entries = describe_functions({**job.functions, **splits.functions}, found, code, job.numbers)
    manifest = job.manifest(splits.nested(entries))
    files = python_files(manifest, for_gpu=not compiler) | dict(source_files(manifest, code))
    if compiler:
        library = SYSTEMS[platform].library.format(job.prefix)
        steps = {x: step for x in job.functions if (step := with_checked_loss(found[x])) is not found[x]}
        for_c = {target: with_variants(each, steps, target, threads, platform) for target, each in code.items()}
        files |= hosted_files(job.contents(manifest, for_c), builds_of(code, found), compiler, platform)
        manifest["checksums"] = {library: checksum(files[library])}
        built = f"{library} is {len(files[library]) / 1000:.0f} kB"
    else:
        files |= (kernels := dict(gpu_files(code)))
        manifest["checksums"] = {file: checksum(content) for file, content in kernels.items()}
        built = f"the kernels are {sum(map(len, kernels.values())) / 1000:.0f} kB"
    notes = [f"  {each['takes']}{_renamed(each['name'], each['identifier'])}" for each in manifest["functions"]]
    if python_identifier(name.lstrip("_")) != name.lstrip("_"):
        notes.append(f"An import statement cannot name {name!r}; use importlib.import_module")
    return Product(manifest, files, built, notes)


def _targets(asked: str | Sequence[str] | None, dtypes: Collection[str] = ()) -> tuple[str, Platform, list[str]]:
    """The machine, its operating system, and its targets that were asked for.

    A whole architecture includes the families that have instructions for the narrow `dtypes`.
    """
    names = [asked] if isinstance(asked, str) else list(asked or [host_architecture()])
    if len(set(names)) == 1 and names[0] in ARCHITECTURES:
        return ANY_MACHINE, LINUX, names[:1]
    if len(set(names)) == 1 and names[0] in FREESTANDING:
        return names[0], FREESTANDING[names[0]].platform, names[:1]
    platforms, cpus = zip(*map(_platform_and_cpu, names), strict=True)
    usual, every = families_by_architecture(dtypes) if dtypes else TARGETS, families_by_architecture(NARROW_DTYPES)
    wanted, platform = {each for cpu in cpus for each in usual.get(cpu, [cpu])}, platforms[0]
    for machine in SYSTEMS[platform].wheel_tags:
        if wanted <= set(every[machine]) and len(set(platforms)) == 1:
            return machine, platform, [target for target in every[machine] if target in wanted]
    own = SYSTEMS[host_platform()].wheel_tags
    known = "; or ".join(f"{machine} ({', '.join(TARGETS[machine])})" for machine in own)
    hosted = (f"{system.name}-{machine}" for system in SYSTEMS.values() for machine in system.wheel_tags)
    others = ", ".join([*hosted, *FREESTANDING])
    raise ValueError(
        f"cannot build for {', '.join(names)}; choose from {known}; or {' or '.join(ARCHITECTURES)}; or one of {others}"
    )


def _platform_and_cpu(name: str) -> tuple[Platform, str]:
    """Reads a name such as "windows-avx2", "macos-arm64", or "x86_64" for this machine's operating system."""
    first, _, rest = name.partition("-")
    platform = next((platform for platform, system in SYSTEMS.items() if system.name == first), None)
    cpu = rest if platform else name
    return platform or host_platform(), AARCH64.name if cpu in AARCH64.aliases else cpu


def _weights(identified: Identified, path: Filename | None, folder: Folder) -> Weights:
    variables = identified.variables
    if path is not None:
        return Weights(identified.values_from(path), f"from {os.fspath(path)}")
    if not variables:
        return Weights({}, "none")
    if are_trained(variables):
        return Weights(values_of(variables), "the live values, as trained or set in this process")
    if folder.is_users(WEIGHTS):
        with suppress(OSError, ValueError):
            values = identified.values_from(folder.path / WEIGHTS)
            return Weights(values, f"left as they were saved in {folder.path / WEIGHTS}", in_place=True)
    if were_set(variables):
        return Weights(values_of(variables), "the live values, as set or loaded before the functions were made")
    provenance = "UNTRAINED: they are the values that the variables were made with"
    return Weights(values_of(variables), provenance)


def _renamed(name: str, identifier: str) -> str:
    return "" if name == identifier else f"; Python calls it {identifier}"
