"""Where elements lie. Operands are in C order; a temporary may have its channels moved last."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ....runtime.values.layout import Layout
from ...ir.index import Loop, Quotient, Size, as_loop, size_hint, substitute
from ...ir.loops import Access, Buffer, IndirectIndex, Nest, loads
from ..hardware import SECTOR_BYTES, WIDEST_COPY


class Layouts:
    """Convolutions copy their images 16 bytes at a time if channels are last. What meets those images follows suit."""

    def __init__(self, nests: Sequence[Nest]) -> None:
        self._fastest: dict[Buffer, int] = {}
        matmuls = [(nest, list(loads(nest.body))) for nest in nests if nest.is_matmul]
        for nest, operands in matmuls:
            for image in filter(_has_windows, operands):
                self._put_last([image], [loop for loop in map(as_loop, image.index) if loop])
                filters = [loop for loop in nest.loops if loop not in image.leaves]
                self._put_last([*operands, *nest.writes], filters)
        for access in (access for _, operands in matmuls for access in operands):
            if any(isinstance(atom, Quotient) for atom in access.leaves):  # flattened, and contiguous only in C order
                self._fastest.setdefault(access.buffer, len(access.index) - 1)
        settled = -1
        while settled < len(self._fastest):
            settled = len(self._fastest)
            for nest in nests:
                accesses = (*nest.reads, *nest.writes)
                self._put_last(accesses, [loop for loop in map(self._moved_loop, accesses) if loop])

    def offset(self, access: Access) -> Size:
        rank = len(access.index)
        last = self._fastest.get(access.buffer, rank - 1)
        layout = Layout(tuple(sorted(range(rank), key=lambda axis: axis == last)))
        offset: Size = layout.offset(access.buffer.shape, access.index)
        return offset

    def stride(self, access: Access, loop: Loop) -> int:
        """The bytes between a loop's first two iterations. Where an index is looked up, they may be far apart."""
        if loop not in access.leaves:
            return 0
        if any(isinstance(atom, IndirectIndex) and loop in atom.leaves for atom in access.leaves):
            return SECTOR_BYTES
        offset = self.offset(access)
        return abs(size_hint(substitute(offset, {loop: 1})) - size_hint(offset)) * access.buffer.itemsize

    def _moved_loop(self, access: Access) -> Loop | None:
        axis = self._fastest.get(access.buffer)
        return None if axis is None or axis == len(access.index) - 1 else as_loop(access.index[axis])

    def _put_last(self, accesses: Iterable[Access], loops: Sequence[Loop]) -> None:
        for access in accesses:
            buffer = access.buffer
            for axis, (index, extent) in reversed(list(enumerate(zip(access.index, buffer.shape, strict=True)))):
                whole = isinstance(extent, int) and extent * buffer.itemsize % WIDEST_COPY == 0
                if buffer.kind == "temporary" and axis and whole and as_loop(index) in loops:
                    self._fastest.setdefault(buffer, axis)


def _has_windows(access: Access) -> bool:
    """Whether two loops add up along the last axis."""
    last = Access(access.buffer, access.index[-1:]).leaves
    return len(last) > 1 and all(isinstance(atom, Loop) for atom in last)
