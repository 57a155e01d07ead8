"""ONNX's sequences of tensors, as Python lists. So their lengths, and positions in them, must be known at import."""

from __future__ import annotations

from ....dsl import tensor as T
from ....dsl.variable import TensorVariable as Tensor
from ..context import Context, Rule
from ..errors import Unsupported


def _position(context: Context, position: Tensor | None, default: int) -> int:
    return default if position is None else context.sizes.integers(position)[0]


def insert(context: Context, sequence: list[Tensor], x: Tensor, position: Tensor | None = None) -> list[Tensor]:
    if abs(place := _position(context, position, len(sequence))) > len(sequence):
        raise IndexError(f"position {place} is out of range")
    return [*sequence[:place], x, *sequence[place:]]


def erase(context: Context, sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    kept = list(sequence)
    del kept[_position(context, position, -1)]
    return kept


def split_to_sequence(
    context: Context, x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    sizes = context.sizes
    if split is not None and split.ndim:
        lengths = sizes.values(split)
    elif isinstance(total := sizes.shape(x)[axis], int):
        length = _position(context, split, 1)
        lengths = [min(length, total - start) for start in range(0, total, length)]
    else:
        raise Unsupported("the number of parts would depend on a free size; fix that with `shapes`")
    parts = T.split(x, sizes.scalars(lengths), len(lengths), axis)
    return parts if keepdims or split is not None else [T.squeeze(part, axis) for part in parts]


def concat_from_sequence(context: Context, sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return T.stack(sequence, axis) if new_axis else T.concatenate(sequence, axis)


RULES: dict[str, Rule] = {
    "ConcatFromSequence": concat_from_sequence,
    "SequenceAt": lambda context, sequence, position: sequence[_position(context, position, 0)],
    "SequenceConstruct": lambda context, *parts: list(parts),
    "SequenceEmpty": lambda context, dtype=None: [],
    "SequenceErase": erase,
    "SequenceInsert": insert,
    "SequenceLength": lambda context, sequence: T.constant(len(sequence), dtype="int64"),
    "SplitToSequence": split_to_sequence,
}
