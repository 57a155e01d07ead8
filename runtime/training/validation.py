"""Validation: what a function gives on a whole data set, computed one batch at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..executor import Executor
from ..signature import Parameter
from ..values.arrays import Array
from ..values.sparse import HEIGHT, PART_COUNT, ROWS
from .dataset import Dataset, Feed
from .epochs import Epoch, RowEpoch, StreamEpoch, mean_of
from .process_group import ProcessGroup
from .stream import Stream

if TYPE_CHECKING:
    from .trainable import Trainable

REDUCTIONS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
PENDING_BATCHES, PENDING_BYTES = 256, 1 << 20  # results wait to be combined, which is faster done many at a time


class Pass(NamedTuple):
    """One pass over the data. `operands` index a batch's arguments, followed by the earlier passes' results."""

    executor: Executor
    operands: Sequence[int]
    rules: Sequence[tuple[str, int]]  # how each output combines over batches, and the axis of a "join"


class ValidationPlan(NamedTuple):
    """A function's split at its reductions over rows, with its passes compiled. See `Split` in the DSL."""

    method: str
    passes: Sequence[Pass] = ()
    fixed_rows: Sequence[int] = ()
    addresses_rows: bool = False


def usual_feeds(inputs: Sequence[Parameter]) -> list[Feed]:
    """Batches for the tensors that have no default. If there is none, the scalars say which batch a call is for."""
    feeds = [Feed.BATCH if each.extents and each.default is None else Feed.WHOLE for each in inputs]
    return feeds if Feed.BATCH in feeds else [Feed.ROW if each.default is None else Feed.WHOLE for each in inputs]


class Validation:
    """The constructor checks the request, and calls nothing."""

    def __init__(self, function: Trainable, data: Dataset | Stream, group: ProcessGroup) -> None:
        self.function, self.data, self._group = function, data, group
        inputs = function.signature.inputs
        self._feeds = usual_feeds(inputs) if isinstance(data, Stream) else data.feeds
        if any(each.extents and feed is Feed.ROW for each, feed in zip(inputs, self._feeds, strict=True)):
            self._plan = ValidationPlan("mean")  # a function of single samples has no value on several
        else:
            self._plan = function.plan(self._feeds)
        if isinstance(data, Stream) and self._plan.addresses_rows:
            raise ValueError(
                "the validation function loops over the first axis of its inputs or indexes it, so its batches cannot "
                "be joined into one set. Put the samples on the first axis, pass the whole set as arrays, "
                "or call the function in on_epoch"
            )
        if isinstance(data, Dataset) and any(rows % data.batch_size for rows in self._plan.fixed_rows):
            self._plan = ValidationPlan("whole")

    def check(self) -> None:
        """Make one call, so that data of the wrong shape is refused now and not after an epoch."""
        if not isinstance(data := self.data, Dataset):
            return
        executor, arguments = self.function.executor, data.span(0, data.batch_size)
        if self._plan.passes:
            first = self._plan.passes[0]
            executor, arguments = first.executor, [arguments[position] for position in first.operands]
        if self._plan.method != "whole":
            try:
                executor.call(arguments)
                return
            except ValueError:  # the graph may fix the number of rows, as a stored weight for each of them does
                if Feed.ROW in self._feeds:
                    raise
        self.function.executor.call(data.span(0, data.rows))
        self._plan = ValidationPlan("whole")

    def metrics(self, number: int) -> list[float]:
        """The mean of each output's elements on the whole set, after the epoch with this number, from 0."""
        executor = self.function.executor
        if self._plan.method == "mean":
            return self._means(number)
        if self._plan.method == "whole":
            result = executor.call(self._all_rows(number))
            return [mean_of(output) for output in ([result] if executor.single else result)]
        *passes, last = self._plan.passes
        reductions: list[Array] = []
        for each in passes:
            reductions += self._run_pass(each, reductions, number)
        first = len(self.function.signature.parameters)
        outputs = last.executor.call([reductions[position - first] for position in last.operands])
        return [mean_of(output) for output in outputs]

    def _means(self, number: int) -> list[float]:
        executor = self.function.executor
        epoch: Epoch
        if isinstance(self.data, Stream):
            epoch = StreamEpoch(executor, self._group, self.data, number)
        else:
            epoch = RowEpoch(executor, self._group, self.data, None, False)
        while epoch.advance(None):
            pass
        return epoch.means

    def _batches(self, number: int, rank: int = 0, size: int = 1) -> Iterator[list[Array]]:
        """The arguments of one rank's batches. They are dealt round-robin to the ranks."""
        if isinstance(data := self.data, Dataset):
            for start in range(rank * data.batch_size, data.rows, size * data.batch_size):
                yield data.span(start, start + data.batch_size)
            return
        for batch in islice(data.of_epoch(number), rank, None, size):
            arguments, rows = data.take(batch)
            if not rows:
                raise ValueError(f"fit got a validation batch with no rows in epoch {number + 1}")
            yield arguments

    def _run_pass(self, step: Pass, earlier: list[Array], number: int) -> list[Array]:
        partials = [_PartialResults(*rule) for rule in step.rules]
        for arguments in self._batches(number, self._group.rank, self._group.size):
            arguments += earlier
            results = step.executor.call([arguments[position] for position in step.operands])
            for each, result in zip(partials, results, strict=True):
                each.add(np.asarray(result))
        ranks = self._group.all_gather(partials)
        if not ranks[0][0].arrays:
            raise ValueError(f"fit got no validation batches for epoch {number + 1}")
        return [_combined(shares) for shares in zip(*ranks, strict=True)]

    def _all_rows(self, number: int) -> list[Array]:
        if isinstance(self.data, Dataset):
            return self.data.span(0, self.data.rows)
        # Copied, since a generator may fill the same memory again.
        if not (batches := [[np.array(each) for each in arguments] for arguments in self._batches(number)]):
            raise ValueError(f"fit got no validation batches for epoch {number + 1}")
        columns, arguments = list(zip(*batches, strict=True)), list[Array]()
        for parameter, feed in zip(self.function.signature.inputs, self._feeds, strict=True):
            own = columns[len(arguments) :]
            if parameter.sparse:
                start = 0
                for rows, height in zip(own[ROWS], own[HEIGHT], strict=True):
                    rows += start
                    start += len(height)
                arguments += [*map(np.concatenate, own[: PART_COUNT - 1]), own[PART_COUNT - 1][0]]
            else:
                arguments.append(_joined(own[0], 0) if feed is Feed.BATCH else own[0][0])
        return arguments


class _PartialResults:
    """One output of a pass, on the batches so far."""

    def __init__(self, rule: str, axis: int) -> None:
        self.rule, self.axis = rule, axis
        self.arrays: list[Array] = []
        self.dtype: Any = None

    def add(self, array: Array) -> None:
        self.arrays.append(array)
        self.dtype, count = array.dtype, len(self.arrays)
        if self.rule != "join" and (count >= PENDING_BATCHES or count * array.nbytes >= PENDING_BYTES):
            self.arrays = [self.reduced(self.arrays)]

    def reduced(self, arrays: Sequence[Array]) -> Array:
        """Floats add up in float64, so that they are rounded once."""
        _check_shapes([array.shape for array in arrays])
        with np.errstate(all="ignore"):
            return np.asarray(REDUCTIONS[self.rule].reduce(arrays, 0, "f8" if self.dtype.kind == "f" else self.dtype))


def _combined(shares: Sequence[_PartialResults]) -> Array:
    """Combines the partial results of all ranks, in the order of their batches."""
    first = shares[0]
    arrays = [array for group in zip_longest(*(each.arrays for each in shares)) for array in group if array is not None]
    with np.errstate(all="ignore"):
        result = _joined(arrays, first.axis) if first.rule == "join" else first.reduced(arrays)
        return np.asarray(result, first.dtype, order="C")


def _joined(arrays: Sequence[Array], axis: int) -> Array:
    _check_shapes([array.shape[:axis] + array.shape[axis + 1 :] for array in arrays])
    return np.ascontiguousarray(np.concatenate(arrays, axis))


def _check_shapes(shapes: Sequence[tuple[int, ...]]) -> None:
    if len(distinct := list(dict.fromkeys(shapes))) > 1:
        raise ValueError(
            f"the validation function combines values across rows, but they have shape {distinct[0]} in one batch and "
            f"{distinct[1]} in another. Pad the batches alike, or reduce over the other axes first"
        )
