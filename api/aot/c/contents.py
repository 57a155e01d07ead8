"""All that goes into a C library, for any platform."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...codegen.build import Build
from ...dsl.graph import Array
from ...runtime import weights as files
from ...runtime.package.manifest import FunctionEntry, Manifest, ProgramEntry
from ...runtime.package.reading import identities_in
from ...runtime.values.layout import Layout


@dataclass(frozen=True)
class Contents:
    manifest: Manifest
    functions: Sequence[FunctionEntry]  # as C calls them; a training step has programs that check its loss
    builds: Sequence[Build]  # of those functions
    layouts: Mapping[str, Sequence[Layout]]  # for each target, those of the variables
    values: Mapping[str, Array]
    streaming: Collection[str]
    holds_weights: bool
    frozen: Collection[str] = ()  # the variables that programs read from flash

    @property
    def prefix(self) -> str:
        return self.manifest["prefix"]

    @cached_property
    def file_header(self) -> bytes:
        """The start of a weight file."""
        return files.header(self.values, identities_in(self.manifest))

    @property
    def file_bytes(self) -> int:
        return len(self.file_header) + sum(value.nbytes for value in self.values.values())

    @property
    def objects(self) -> list[bytes]:
        return objects_of(self.builds)


def objects_of(builds: Sequence[Build]) -> list[bytes]:
    return list(dict.fromkeys(each for build in builds for each in build.code.objects))


def program_entries(functions: Sequence[FunctionEntry]) -> Iterator[ProgramEntry]:
    stages = (stage for function in functions for stage in function["stages"])
    return (program for stage in stages for programs in stage["programs"].values() for program in programs)
