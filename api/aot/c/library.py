"""The C source of a package's library: tables that describe the model, and the code of `native/` that reads them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count

from ...codegen.cpu.driver import EXPORTS
from ...codegen.target import FAMILIES, CpuFamily
from ...dsl.graph import Array
from ...runtime import identity
from ...runtime import weights as files
from ...runtime.cpu.records import LINE_WORDS, SHARE_WORDS, PoolRecord
from ...runtime.files import TEMPORARY_SUFFIX
from ...runtime.package.manifest import FunctionEntry, Manifest, ProgramEntry, StageEntry
from ...runtime.package.reading import identities_in, program_of
from ...runtime.program import FrameField
from ...runtime.system.linux import KERNEL_SHARE
from ...runtime.values.arrays import ALIGNMENT
from ...runtime.values.layout import Layout
from ...runtime.values.memory import COUNTED_BYTES
from ..names import c_string
from .header import COMMON_FUNCTIONS, NATIVE, header, parameters, prototype

INCLUDES = "dirent errno fcntl limits pthread sched stdarg stdio stdlib string sys/file sys/stat time unistd"
SOURCES = ("limits", "cpu", "machine", "calls", "identity", "safetensors", "packing", "weights", "interface")
FILE_TEXTS = (
    *("FORMAT_KEY", "CHECKPOINT_KEY", "RECORD_PREFIX", "BY_POSITION", "BY_CREATION", "CHECKSUM_PREFIX"),
    *("OLD_CHECKPOINT", "NO_FORMAT"),
)
ERRORS = ("ARGUMENT", "SHAPE", "INDEX", "CAPACITY", "FILE", "MEMORY", "CPU")


def exports(manifest: Manifest) -> list[str]:
    names = [*COMMON_FUNCTIONS, *(function["symbol"] for function in manifest["functions"])]
    return [f"{manifest['prefix']}_{name}" for name in names]


def library_source(
    manifest: Manifest,
    layouts: Mapping[str, Sequence[Layout]],
    constants: Mapping[str, Array],
    values: Mapping[str, Array],
) -> str:
    """`layouts` gives each target's layout of each variable, and `constants` each constant by its symbol."""
    parts = [
        "#define _GNU_SOURCE",
        *(f"#include <{name}.h>" for name in INCLUDES.split()),
        header(manifest),
        *(f"#define {name} {value}" for name, value in _settings(manifest, values).items()),
        (NATIVE / "tables.h").read_text(),
        *_symbols(manifest, constants),
        *_tables(manifest, layouts, values),
        *((NATIVE / f"{name}.c").read_text() for name in SOURCES),
        *(_entry_point(manifest["prefix"], number, each) for number, each in enumerate(manifest["functions"])),
    ]
    return "\n".join(parts)


def _programs(manifest: Manifest) -> Iterator[ProgramEntry]:
    functions = manifest["functions"]
    passes = [each["function"] for function in functions if "split" in function for each in function["split"]["passes"]]
    stages = (stage for function in functions + passes for stage in function["stages"])
    return (program for stage in stages for programs in stage["programs"].values() for program in programs)


def _settings(manifest: Manifest, values: Mapping[str, Array]) -> dict[str, object]:
    prefix, functions = manifest["prefix"], manifest["functions"]
    return {
        "API(name)": f"{prefix}_##name",
        "OK": 0,
        **{f"ERROR_{name}": f"{prefix.upper()}_ERROR_{name}" for name in ERRORS},
        **{f"WORD_{word.name}": word.value for word in FrameField},
        "WORD_COUNT": len(FrameField),
        "POOL_THREADS": PoolRecord.THREADS.value,
        "LINE_WORDS": LINE_WORDS,
        "SHARE_WORDS": SHARE_WORDS,
        "COUNTED_BYTES": COUNTED_BYTES,
        "KERNEL_SHARE": KERNEL_SHARE,
        "FRAME_WORDS": max(program_of(entry).frame_words for entry in _programs(manifest)),
        "MOST_ARGUMENTS": max(len(each["inputs"]) + len(each["stages"]) for each in functions),
        "MOST_FREE": max(1, *(len(each["free"]) for each in functions)),
        "MOST_AXES": max([8, *(value.ndim for value in values.values())]),
        "FUNCTION_COUNT": len(functions),
        "PROGRAM_COUNT": len(list(_programs(manifest))),
        "VARIABLE_COUNT": len(values),
        **cpu_settings(manifest["targets"]),
        **{name: c_string(getattr(files, name)) for name in FILE_TEXTS},
        "TEMPORARY_SUFFIX": c_string(TEMPORARY_SUFFIX),
        "CHECKSUM_END": files.CHECKSUM_END,
        "LONGEST_HEADER": files.LONGEST_HEADER,
        "MARK_KINDS": c_string(identity.KINDS),
        "SWAPPED": c_string(identity.SWAPPED),
        "AMBIGUOUS": c_string(identity.AMBIGUOUS),
        "WEIGHT_BYTES": sum(value.nbytes for value in values.values()),
    }


def cpu_settings(targets: Sequence[str]) -> dict[str, object]:
    """The macros that `cpu.c` needs for these CPU families, which are of one architecture."""
    families = [FAMILIES[name] for name in targets]
    tests = "".join(f"(number) == {number} ? {_runs(family)} : " for number, family in enumerate(families))
    control = families[0].isa.architecture.float_control
    return {
        "TARGET_COUNT": len(targets),
        "TARGET_NAMES": c_string(" or ".join(targets)),
        "TARGET_RUNS(number)": f"({tests}0)",
        "FLUSHING": control.flushing if control else 0,
    }


def _runs(family: CpuFamily) -> str:
    """A C condition that holds if the CPU runs this family. CPUID is slow, so each of its words is read once."""
    words: dict[str, list[str]] = {}
    for feature in family.requires:
        words.setdefault(f"{feature.leaf:#x}, CPUID_{feature.register}", []).append(feature.bit)
    tests = [f"has_features({word}, {' | '.join(bits)})" for word, bits in words.items()]
    if family.saved_registers:
        tests.append(f"saves_registers({family.saved_registers:#x})")
    return " && ".join(tests) or "1"


def _symbols(manifest: Manifest, constants: Mapping[str, Array]) -> Iterator[str]:
    names = dict.fromkeys(entry["program"]["name"] for entry in _programs(manifest))
    entries = [f"{name}_{part}" for name in names for part in ("plan", "run")]
    driver = dict.fromkeys(name for part in EXPORTS.values() for name in part)
    yield from (f"int64_t {name}(int64_t *frame);" for name in entries)
    yield from (f"extern char {name}[];" for name in driver)
    for name, array in constants.items():
        yield f"static _Alignas({ALIGNMENT}) const char {name}[] = {c_string(array.tobytes())};"
    rows = [f"{{{c_string(name)}, {name}}}" for name in (*entries, *driver, *constants)]
    rows.append(_list([c_string(f"build_{manifest['build']}"), "SYMBOLS"]))
    yield f"static const Symbol SYMBOLS[] = {_list(rows)};"


def _tables(manifest: Manifest, layouts: Mapping[str, Sequence[Layout]], values: Mapping[str, Array]) -> Iterator[str]:
    targets = manifest["targets"]
    yield f"static const char HEADER[] = {c_string(files.header(values, identities_in(manifest)))};"
    yield f"static const Dtype DTYPES[] = {_list(_list([c_string(x), bits]) for x, bits in files.BITS.items())};"
    yield f"static const char *const TARGETS[] = {_list(map(c_string, targets))};"
    variables = []
    for each, value in zip(manifest["variables"], values.values(), strict=True):
        texts = _name(each["name"]), c_string(files.CODES[each["dtype"]])
        numbers = value.itemsize, value.ndim, int(each["random"]), _words(value.shape)
        names = map(_name, (each["record"], each["by_position"], each["by_position_alone"]))
        variables.append(_list([*texts, *numbers, *names]))
    yield f"static const Variable VARIABLES[VARIABLE_COUNT + 1] = {_list(variables or ['{0}'])};"
    shapes = [value.shape for value in values.values()]
    rows = [list(map(layout_initialiser, layouts[target], shapes, strict=False)) or ["{0}"] for target in targets]
    yield f"static const Layout LAYOUTS[TARGET_COUNT][VARIABLE_COUNT + 1] = {_list(map(_list, rows))};"
    functions, program_numbers = [], count()
    for number, function in enumerate(manifest["functions"]):
        yield _extents_routine(number, function)
        stages = _array("Stage", [_stage(stage, targets, program_numbers) for stage in function["stages"]])
        counts = [len(each) for each in (function["free"], function["inputs"], function["outputs"], function["stages"])]
        ranks = _words([len(each["shape"]) for each in function["inputs"]])
        functions.append(_list([c_string(function["takes"]), *counts, stages, ranks, f"extents{number}"]))
    yield f"static const Function FUNCTIONS[] = {_list(functions)};"


def layout_initialiser(layout: Layout, shape: tuple[int, ...]) -> str:
    """The `Layout` of tables.h, for a variable of this shape."""
    pairs = zip(layout.dimensions, layout.stored_shape(shape), strict=True)
    dimensions = [_list([dimension.axis, dimension.step, extent]) for dimension, extent in pairs]
    return _list([len(dimensions), _array("Dimension", dimensions)])


def _extents_routine(number: int, function: FunctionEntry) -> str:
    extents = [extent for each in function["inputs"] for extent in each["shape"]]
    lines = [f"int64_t {name} = free_extents[{position}];" for position, name in enumerate(function["free"])]
    lines += [f"extents[{position}] = {extent};" for position, extent in enumerate(extents)]
    return f"static void extents{number}(const int64_t *free_extents, int64_t *extents) {{ {' '.join(lines)} }}"


def _stage(stage: StageEntry, targets: Sequence[str], numbers: Iterator[int]) -> str:
    programs = [stage["programs"][target] for target in targets]
    tables = _list(_array("Program", [_program(entry, next(numbers)) for entry in each]) for each in programs)
    return _list([len(stage["variables"]), _words(stage["variables"]), _list(map(len, programs)), tables])


def _program(entry: ProgramEntry, number: int) -> str:
    program = program_of(entry)
    constants = [_list([each["name"], len(each["shape"]), _words(each["shape"])]) for each in entry["constants"]]
    checks = _array("char *const", [c_string(check) for check in entry["checks"]])
    written = _words([int(each.written) for each in program.variables])
    sources = _words([int(each.is_source) for each in program.variables])
    code = f"{program.name}_plan", f"{program.name}_run", len(constants), _array("Argument", constants), checks
    return _list([*code, number, program.derived_bytes, written, sources])


def _entry_point(prefix: str, number: int, function: FunctionEntry) -> str:
    stems = parameters(function)
    inputs = [
        f"{stem}_in" if each["shape"] else f"&{stem}_in"
        for stem, each in zip(stems.inputs, function["inputs"], strict=True)
    ]
    results = [
        _list([f"{stem}_out", len(each["shape"]), *([f"{stem}_capacity", f"{stem}_shape"] if each["shape"] else [1])])
        for stem, each in zip(stems.outputs, function["outputs"], strict=True)
    ]
    arguments = [_words(function["free"]), _array("void *const", inputs), _array("Result", results)]
    return f"{prototype(prefix, function)} {{ return call(model, &FUNCTIONS[{number}], {', '.join(arguments)}); }}"


def _name(name: str) -> str:
    """A name as the C library's JSON reader decodes it, with a zero byte in two bytes."""
    return c_string(name.encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80"))


def _list(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _array(kind: str, items: Sequence[object]) -> str:
    return f"(const {kind}[]){_list(items)}" if items else "NULL"


def _words(numbers: Sequence[object]) -> str:
    return _array("int64_t", numbers or [0])
