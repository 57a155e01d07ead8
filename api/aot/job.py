"""What is to be built, in the terms that every kind of target shares."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .._version import __version__
from ..codegen.build import Build
from ..dsl.graph import Array
from ..functions import Function
from ..runtime.identity import WeightIdentity
from ..runtime.package.manifest import FORMAT, EstimatorEntry, FunctionEntry, Manifest, VariableEntry, build_digest
from ..runtime.values.layout import Layout
from ..runtime.values.storage import VariableStorage
from ..shapes.family import Shapes
from ..weight_names import Identified
from .c.contents import Contents
from .description import with_programs
from .programs import CompiledFunction, TargetCode
from .roles import streaming_state


class Product(NamedTuple):
    """A build's files, but for the weights and the manifest."""

    manifest: Manifest
    files: dict[str, bytes]
    summary: str  # of the code, such as its size
    notes: list[str]  # further lines to print


@dataclass(frozen=True)
class Job:
    functions: Mapping[str, Function]
    identified: Identified
    values: Mapping[str, Array]
    shapes: Shapes
    targets: list[str]
    prefix: str
    embeds_weights: bool
    estimator: EstimatorEntry | None
    report: Callable[[str], object]

    @cached_property
    def numbers(self) -> dict[VariableStorage, int]:
        return {variable.storage: number for number, variable in enumerate(self.identified.variables.values())}

    @cached_property
    def streaming(self) -> list[str]:
        storages = streaming_state(function.computation for function in self.functions.values())
        return [name for name, variable in self.identified.variables.items() if variable.storage in storages]

    def manifest(self, functions: list[FunctionEntry]) -> Manifest:
        manifest = Manifest(
            format=FORMAT,
            forno=__version__,
            prefix=self.prefix,
            build="",
            targets=self.targets,
            variables=[_entry(name, self.values[name], each) for name, each in self.identified.identities.items()],
            functions=functions,
            estimator=self.estimator,
            files={},
            checksums={},
            checksum=0,
        )
        manifest["build"] = build_digest(manifest)
        return manifest

    def contents(self, manifest: Manifest, code: Mapping[str, TargetCode]) -> Contents:
        """A C library whose functions run `code`."""
        variables = self.identified.variables.values()
        layouts = {
            target: [each.layouts.get(variable.storage, Layout.plain(variable.ndim)) for variable in variables]
            for target, each in code.items()
        }
        functions = [with_programs(entry, code, self.numbers) for entry in manifest["functions"]]
        builds = builds_of(code, self.functions)
        return Contents(manifest, functions, builds, layouts, self.values, self.streaming, self.embeds_weights)


def builds_of(code: Mapping[str, TargetCode], names: Collection[str]) -> list[Build]:
    return [program.build for each in code.values() for name in names for program in _programs(each, name)]


def source_files(manifest: Manifest, code: Mapping[str, TargetCode]) -> Iterator[tuple[str, bytes]]:
    for target, each in code.items():
        for function in manifest["functions"]:
            for number, program in enumerate((x for x in _programs(each, function["name"]) if x.source), 1):
                text = f"# For arguments of shapes {program.shapes}, and others of their class.\n{program.source}"
                yield f"source/{target}/{function['symbol'][:100]}.{number}.py", text.encode(errors="backslashreplace")


def _programs(code: TargetCode, name: str) -> list[CompiledFunction]:
    return [program for stage in code.functions[name] for program in stage.programs]


def _entry(name: str, value: Array, identity: WeightIdentity) -> VariableEntry:
    return VariableEntry(
        name=name,
        dtype=value.dtype.name,
        shape=list(value.shape),
        record=identity.record,
        random=identity.random,
        by_position=identity.by_position,
        by_position_alone=identity.by_position_alone,
    )
