"""Operand packing: copies an operand into the order in which a nest reads it. Each back end decides when."""

from __future__ import annotations

from collections.abc import Sequence

from ...runtime.values.origin import Origin
from ..ir.index import Loop
from ..ir.loops import Access, Buffer, Load, Nest, SequentialLoop, Store, axes_of, load


def packing_nest(
    source: Access,
    loops: Sequence[Loop],
    within: tuple[SequentialLoop, ...],
    origins: tuple[Origin, ...],
    kind: str = "temporary",
) -> Nest:
    """A nest that copies `source` to a new buffer of `kind`, which has an axis for each of the source's `loops`."""
    shape, index = axes_of(loops)
    target = Access(Buffer(f"packed {source.buffer.name}", source.buffer.dtype, shape, kind), index)
    return Nest(tuple(loops), (Store(target, load(source)),), within=within, origins=origins)


def reading_packed(nest: Nest, source: Access, packed: Access) -> Nest:
    """The nest with `packed` loaded in place of `source`."""
    return nest.mapped(lambda x: load(packed) if isinstance(x, Load) and x.access == source else x, lambda x: x)
