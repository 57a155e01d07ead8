"""The C source of a library: tables that describe the model, and the code of `native/` that reads them.

The core needs no operating system and no C library. What goes around it is the platform's.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count

from ...codegen.build import Build
from ...dsl.graph import Array
from ...runtime import identity
from ...runtime import weights as files
from ...runtime.cpu.records import PoolRecord
from ...runtime.package.manifest import FunctionEntry, ProgramEntry, StageEntry, VariableEntry
from ...runtime.package.reading import program_of
from ...runtime.program import FrameField
from ...runtime.values.arrays import ALIGNMENT
from ...runtime.values.dtypes import is_float
from ...runtime.values.faults import REFUSAL_INDEX
from ...runtime.values.layout import Layout
from ...runtime.values.packing import pack
from ..description import constant_symbol
from ..names import c_string
from ..roles import LOSS_RULE
from .contents import Contents, program_entries
from .header import ERRORS, NATIVE, parameters, prototype

CORE = ("model.c", "packing.c", "variables.c", "calls.c", "identity.c", "safetensors.c", "weights.c")
FILE_TEXTS = (
    *("FORMAT_KEY", "CHECKPOINT_KEY", "RECORD_PREFIX", "BY_POSITION", "BY_CREATION", "CHECKSUM_PREFIX"),
    *("OLD_CHECKPOINT", "NO_FORMAT"),
)


def library_source(contents: Contents, start: str, settings: Mapping[str, object], sources: Sequence[str]) -> str:
    """`start` holds the header and declares the functions of <string.h>. The rest is the platform's own."""
    programs = dict.fromkeys(build.code.program.name for build in contents.builds)
    parts = [
        start,
        "#include <stdarg.h>",
        *(f"#define {name} {value}" for name, value in (core_settings(contents) | dict(settings)).items()),
        (NATIVE / "tables.h").read_text(),
        *(f"int64_t {name}_plan(int64_t), {name}_run(int64_t);" for name in programs),
        *constant_definitions(contents.prefix, constants_of(contents.builds)),
        *_tables(contents),
        *((NATIVE / name).read_text() for name in (*CORE, *sources)),
        *(_entry_point(contents.prefix, number, each) for number, each in enumerate(contents.functions)),
    ]
    return "\n".join(parts)


def constants_of(builds: Iterable[Build]) -> dict[str, Array]:
    return {constant_symbol(array): array for build in builds for array in build.constants}


def constant_definitions(prefix: str, constants: Mapping[str, Array]) -> Iterator[str]:
    for name, array in constants.items():
        alignment = ALIGNMENT if array.size > 1 else array.itemsize
        yield f"_Alignas({alignment}) const char {prefix}_{name}[] = {c_string(array.tobytes())};"


def core_sizes(contents: Contents) -> dict[str, int]:
    functions, programs = contents.functions, list(program_entries(contents.functions))
    return {
        "FRAME_WORDS": max(program_of(entry).frame_words for entry in programs),
        "MOST_ARGUMENTS": max(len(each["inputs"]) + len(each["stages"]) for each in functions),
        "MOST_EXTENTS": 1 + max(sum(len(given["shape"]) for given in each["inputs"]) for each in functions),
        "MOST_FREE": max(1, *(len(each["free"]) for each in functions)),
        "MOST_AXES": max([8, *(value.ndim for value in contents.values.values())]),
        "FUNCTION_COUNT": len(functions),
        "PROGRAM_COUNT": len(programs),
        "VARIABLE_COUNT": len(contents.values),
        "FILE_BYTES": contents.file_bytes,
    }


def core_settings(contents: Contents) -> dict[str, object]:
    return {
        "API(name)": f"{contents.prefix}_##name",
        "OK": 0,
        **{f"ERROR_{name}": f"{contents.prefix.upper()}_ERROR_{name}" for name in ERRORS},
        **{f"WORD_{word.name}": word.value for word in FrameField},
        "WORD_COUNT": len(FrameField),
        "POOL_RUN": PoolRecord.RUN.value,
        "REFUSAL_INDEX": f"({REFUSAL_INDEX}ll)",
        "HOLDS_WEIGHTS": int(contents.holds_weights),
        **core_sizes(contents),
        **{name: c_string(getattr(files, name)) for name in FILE_TEXTS},
        "CHECKSUM_END": files.CHECKSUM_END,
        "LONGEST_HEADER": files.LONGEST_HEADER,
        "MARK_KINDS": c_string(identity.KINDS),
        "SWAPPED": c_string(identity.SWAPPED),
        "AMBIGUOUS": c_string(identity.AMBIGUOUS),
    }


def _tables(contents: Contents) -> Iterator[str]:
    targets = contents.manifest["targets"]
    yield f"static const char HEADER[] = {c_string(contents.file_header)};"
    yield f"static const Dtype DTYPES[] = {_list(_list([c_string(x), bits]) for x, bits in files.BITS.items())};"
    yield f"static const char *const TARGETS[] = {_list(map(c_string, targets))};"
    variables = []
    for number, each in enumerate(contents.manifest["variables"]):
        if (initial := initial_value(contents, number)) is not None:
            alignment = ALIGNMENT if each["name"] in contents.frozen else 1
            yield f"static _Alignas({alignment}) const char initial{number}[] = {c_string(initial.tobytes())};"
        variables.append(_variable(contents, each, "NULL" if initial is None else f"initial{number}"))
    yield f"static const Variable VARIABLES[VARIABLE_COUNT + 1] = {_list(variables or ['{0}'])};"
    shapes = [value.shape for value in contents.values.values()]
    rows = [list(map(layout_initialiser, contents.layouts[each], shapes, strict=True)) or ["{0}"] for each in targets]
    yield f"static const Layout LAYOUTS[TARGET_COUNT][VARIABLE_COUNT + 1] = {_list(map(_list, rows))};"
    functions, program_numbers = [], count()
    for number, function in enumerate(contents.functions):
        yield _extents_routine(number, function)
        stages = _array("Stage", [_stage(stage, targets, program_numbers) for stage in function["stages"]])
        counts = [len(each) for each in (function["free"], function["inputs"], function["outputs"], function["stages"])]
        ranks = _words([len(each["shape"]) for each in function["inputs"]])
        functions.append(_list([c_string(function["takes"]), *counts, stages, ranks, f"extents{number}"]))
    yield f"static const Function FUNCTIONS[] = {_list(functions)};"


def initial_value(contents: Contents, number: int) -> Array | None:
    """What the library stores of a variable. Zeros take no room, unless programs read them in place."""
    name = contents.manifest["variables"][number]["name"]
    value = contents.values[name]
    if name in contents.frozen:
        [layouts] = contents.layouts.values()
        return pack(value, layouts[number])
    return value if (contents.holds_weights or name in contents.streaming) and any(value.tobytes()) else None


def _variable(contents: Contents, entry: VariableEntry, initial: str) -> str:
    name, value = entry["name"], contents.values[entry["name"]]
    texts = _name(name), c_string(files.CODES[entry["dtype"]])
    flags = entry["random"], not is_float(entry["dtype"]), name in contents.streaming, name in contents.frozen
    names = map(_name, (entry["record"], entry["by_position"], entry["by_position_alone"]))
    return _list([*texts, value.itemsize, value.ndim, *map(int, flags), initial, _words(value.shape), *names])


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
    constants = [_list([f"API({x['name']})", len(x["shape"]), _words(x["shape"])]) for x in entry["constants"]]
    checks = _array("char *const", ["NULL" if LOSS_RULE in x else c_string(x) for x in entry["checks"]])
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
