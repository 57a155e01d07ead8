"""Keeps an imported decoder's past keys and values in shared variables, which each call extends in place."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..dsl import primitives as ops
from ..dsl import tensor as T
from ..dsl.graph import rewrite
from ..dsl.primitives.coercion import as_size
from ..dsl.primitives.views import FirstInput
from ..dsl.shared import SharedVariable, shared
from ..dsl.variable import TensorVariable
from ..runtime.values.errors import ShapeError
from ..runtime.values.memory import require
from ..runtime.values.origin import attributed_to, demanding, located
from .inputs import inputs_by_name

if TYPE_CHECKING:
    from .importer.model import ImportedModel


class _Entry(NamedTuple):
    """An input, the output that extends it along `axis`, and the variable that takes the place of both."""

    past: str
    present: str
    axis: int
    variable: SharedVariable


class KeyValueCache:
    """Binds an imported decoder's past and present tensors to shared variables, for generating one token at a time.

    A decoder takes each layer's past keys and values as inputs, and gives them back with those of the new tokens
    appended. Here they stay in variables instead. A call writes only the new positions, and reads only the filled ones.

    Parameters
    ----------
    model : ImportedModel
        From `import_onnx` or `import_torch`. Each input that an output extends by concatenation is bound.
    capacity : int
        The most positions that the cache can hold. A call that would exceed it raises an error, and changes nothing.
    batch_size : int, default 1
        The size of the cache's first axis, if the model leaves that free. All rows have the same length.

    Attributes
    ----------
    variables : dict from str to SharedVariable
        The storage of each bound input, by its name.
    length : SharedVariable
        How many positions are filled, as an int64 scalar. Use it to compute masks and position ids. Lower it to go
        back to an earlier token.

    Examples
    --------
    >>> new, past = T.matrix("new"), T.matrix("past")
    >>> present = T.concatenate([past, new], axis=1)
    >>> decoder = forno.function([new, past], [present.sum(), present])
    >>> cache = forno.onnx.KeyValueCache(forno.import_onnx(forno.export_onnx(decoder)), capacity=8)
    >>> total, steps = cache(new)
    >>> step = forno.function([new], total, updates=steps)
    >>> float(step([[1, 2]])), float(step([[4]])), int(cache.length.get_value())
    (3.0, 7.0, 3)
    """

    def __init__(self, model: ImportedModel, capacity: int, batch_size: int = 1) -> None:
        for name, size in ("capacity", capacity), ("batch_size", batch_size):
            if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 1:
                raise ValueError(located(f"{name} must be a positive integer, not {size!r}"))
        self._model, self._capacity = model, int(capacity)
        self._entries: dict[TensorVariable, _Entry] = {}
        for name, output in zip(model.output_names, model.outputs, strict=True):
            joined = _source(output)
            if isinstance(joined.op, ops.Concatenate) and (past := _source(joined.inputs[0])) in model.inputs:
                variable = _storage(past, joined.op.axis, self._capacity, int(batch_size))
                self._entries.setdefault(past, _Entry(past.name or "", name, joined.op.axis, variable))
        if not self._entries:
            raise ValueError(located("the model has no output that appends to one of its inputs"))
        self.variables = {entry.past: entry.variable for entry in self._entries.values()}
        self.length = shared(np.int64(0), "cache_length")

    def __call__(self, *inputs: Any) -> tuple[Any, dict[SharedVariable, TensorVariable]]:
        """Build the model for one call.

        Parameters
        ----------
        *inputs : TensorVariable or array-like
            A value for each input that is not bound, in order; or one dict of them by name.

        Returns
        -------
        outputs : TensorVariable or list of TensorVariable
            The model's other outputs, or the expression itself if there is one.
        updates : dict from SharedVariable to TensorVariable
            For `forno.function`. They append to the cache.
        """
        entries = list(self._entries.values())
        names = [each.name or "" for each in self._model.inputs if each not in self._entries]
        given = inputs_by_name(inputs, names, "beside its cache, the model")
        presents = [entry.present for entry in entries]
        others = [name for name in self._model.output_names if name not in presents]
        filled = T.clip(self.length, 0, self._capacity)  # whatever it has been set to, reads stay within the cache
        given |= {entry.past: _leading(entry.variable, entry.axis, filled) for entry in entries}
        tensors = self._model(given, outputs=[*presents, *others])
        replacements, updates = {}, dict[SharedVariable, TensorVariable]()
        for entry, joined in zip(entries, map(_source, tensors), strict=False):
            new = T.concatenate(joined.inputs[1:], entry.axis)
            end = updates.setdefault(self.length, self.length + new.shape[entry.axis])
            with attributed_to(joined.origin), demanding(f"the cache has room for {self._capacity} positions"):
                window = (*[slice(None)] * entry.axis, slice(filled, end))
                updates[entry.variable] = T.set_subtensor(entry.variable[window], T.unbroadcast(new, entry.axis))
            present = _leading(updates[entry.variable], entry.axis, filled + new.shape[entry.axis])
            replacements[joined] = T.patternbroadcast(present, joined.broadcastable)
        roots = rewrite([*tensors[len(entries) :], *updates.values()], replacements.get)
        outputs = roots[: len(others)]
        return outputs[0] if len(outputs) == 1 else outputs, dict(zip(updates, roots[len(others) :], strict=True))

    def reset(self) -> None:
        """Empty the cache, to start another sequence. In a package, compile a function that updates `length` to 0."""
        self.length.set_value(0)


def _source(x: TensorVariable) -> TensorVariable:
    """The tensor that `x` renames, or whose shape it only checks."""
    while isinstance(x.op, FirstInput | ops.Declare) or (isinstance(x.op, ops.Broadcast) and not _stretches(x)):
        x = x.inputs[0]
    return x


def _stretches(x: TensorVariable) -> bool:
    return any(old and not new for old, new in zip(x.inputs[0].broadcastable, x.broadcastable, strict=True))


def _storage(past: TensorVariable, axis: int, capacity: int, batch_size: int) -> SharedVariable:
    sizes = list(past.type.extents)
    if sizes[axis] is not None:
        raise ShapeError(located(f"the model fixes the length of {past} at {sizes[axis]}, so it cannot grow"))
    sizes[0], sizes[axis] = sizes[0] or batch_size, capacity
    if None in sizes:
        raise ShapeError(located(f"axis {sizes.index(None)} of {past} is free; give its size in `shapes` at import"))
    shape = [size or 0 for size in sizes]
    require(int(np.prod(shape, dtype=object)) * np.dtype(past.dtype).itemsize, f"a cache for {past}")
    return shared(np.zeros(shape, past.dtype), f"cache.{past.name}", borrow=True)


def _leading(x: TensorVariable, axis: int, count: TensorVariable) -> TensorVariable:
    """The first `count` positions along an axis. Unlike a Python slice, its size is plainly `count`."""
    return ops.Slice(axis, (False,))(x, as_size(0), as_size(1), count)
