"""The C library for a machine with an operating system: the core, the hosted part, and what Python looks up in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...codegen.build import Build
from ...codegen.cpu.driver import EXPORTS, driver_object
from ...codegen.target import FAMILIES, ArmFeature, CpuFamily, Platform, named_target
from ...runtime.cpu.records import LINE_WORDS, SHARE_WORDS, PoolRecord
from ...runtime.files import TEMPORARY_SUFFIX
from ...runtime.system.linux import KERNEL_SHARE
from ...runtime.values.memory import COUNTED_BYTES
from ..names import c_string
from .contents import Contents, objects_of
from .header import HOSTED_FUNCTIONS, NATIVE, exports, header
from .library import constant_definitions, constants_of, library_source
from .linking import link
from .static import compile_source, static_files
from .systems import SYSTEMS, is_host

INCLUDES = ("errno", "stdio", "stdlib", "string")
SOURCES = ("thread_count.c", "cpu.c", "machine.c", "reserving.c", "hosted.c")
ADDRESS = """\
/* How the Python package finds the programs and the driver. */
const void *{prefix}_address(const char *name) {{
    for (size_t number = 0; number < sizeof SYMBOLS / sizeof *SYMBOLS; number++)
        if (!strcmp(name, SYMBOLS[number].name)) return SYMBOLS[number].address;
    return NULL;
}}
"""


def hosted_files(
    contents: Contents, pythons: Sequence[Build], compiler: Sequence[str], platform: Platform
) -> dict[str, bytes]:
    """The shared library, the static one and the header. `pythons` are the programs that Python calls."""
    prefix, targets, system = contents.prefix, contents.manifest["targets"], SYSTEMS[platform]
    public, names = header(contents, "hosted.h"), exports(contents, HOSTED_FUNCTIONS)
    start = "\n".join(["#define _GNU_SOURCE", *(f"#include <{name}.h>" for name in INCLUDES), public])
    source = library_source(contents, start, _settings(targets), ("system.h", *system.sources, *SOURCES))
    sources = [
        source,
        "\n".join(_symbols(contents, pythons)),
        *((NATIVE / x).read_text() for x in system.runtime_sources),
    ]
    core, symbols, *runtime = (compile_source(compiler, system.compile_options, each, names) for each in sources)
    architecture = FAMILIES[targets[0]].isa.architecture
    oldest = [name for name, family in FAMILIES.items() if family.isa.architecture is architecture][-1]
    driver = {part: driver_object(part, named_target(oldest, platform)) for part in EXPORTS}
    objects = [core, symbols, *runtime, *objects_of([*contents.builds, *pythons]), *driver.values()]
    files = link(compiler, platform, prefix, objects, names)
    is_native = is_host(architecture.name, platform)
    files |= static_files(prefix, [core, *runtime, *contents.objects, driver["pool"]], system.libraries, is_native)
    return files | {f"{prefix}.h": public.encode()}


def _settings(targets: Sequence[str]) -> dict[str, object]:
    return {
        "MESSAGE_BYTES": 1024,
        "CHECKSUM_TABLES": 8,
        "POOL_THREADS": PoolRecord.THREADS.value,
        "LINE_WORDS": LINE_WORDS,
        "SHARE_WORDS": SHARE_WORDS,
        "COUNTED_BYTES": COUNTED_BYTES,
        "KERNEL_SHARE": KERNEL_SHARE,
        "TEMPORARY_SUFFIX": c_string(TEMPORARY_SUFFIX),
        **cpu_settings(targets),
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
    tests = []
    for feature in family.requires:
        if isinstance(feature, ArmFeature):
            tests.append(f"has_arm_feature({feature.auxiliary_entry}, {feature.bit:#x}, {c_string(feature.sysctl)})")
        else:
            words.setdefault(f"{feature.leaf:#x}, {feature.subleaf}, CPUID_{feature.register}", []).append(feature.bit)
    tests += [f"has_features({word}, {' | '.join(bits)})" for word, bits in words.items()]
    if family.saved_registers:
        tests.append(f"saves_registers({family.saved_registers:#x})")
    return " && ".join(tests) or "1"


def _symbols(contents: Contents, pythons: Sequence[Build]) -> Iterator[str]:
    """The source of the table in which Python finds addresses. The static library does without it."""
    prefix, constants, defined = contents.prefix, constants_of(pythons), constants_of(contents.builds)
    programs = dict.fromkeys(build.code.program.name for build in pythons)
    entries = [f"{name}_{part}" for name in programs for part in ("plan", "run")]
    driver = dict.fromkeys(name for part in EXPORTS.values() for name in part)
    addresses = {name: name for name in (*entries, *driver)} | {name: f"{prefix}_{name}" for name in constants}
    yield "#include <string.h>"
    yield from (f"extern const char {name}[];" for name in addresses.values())
    yield from constant_definitions(prefix, {name: array for name, array in constants.items() if name not in defined})
    addresses[f"build_{contents.manifest['build']}"] = "SYMBOLS"
    rows = ", ".join(f"{{{c_string(name)}, {address}}}" for name, address in addresses.items())
    yield f"static const struct {{ const char *name; const void *address; }} SYMBOLS[] = {{{rows}}};"
    yield ADDRESS.format(prefix=prefix)
