"""`scan`, and its shorthands."""

from __future__ import annotations

import builtins
import functools
import operator
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...runtime.values.config import config
from ...runtime.values.dtypes import is_float, kind_of
from ...runtime.values.errors import MissingInputError
from ...runtime.values.origin import demanding, located
from ...runtime.values.storage import VariableStorage
from .. import tensor as T
from ..collective import Average
from ..computation import explicit_updates
from ..graph import postorder, toposort
from ..primitives import Extent, Pick, Slice
from ..promotion import fits
from ..shared import SharedVariable
from ..tensor.operands import Operand, as_size
from ..variable import TensorVariable
from .step import Step

__all__ = ["foldl", "foldr", "map", "reduce", "scan", "until"]

StepFunction = Callable[..., Any]
Updates = OrderedDict[SharedVariable, TensorVariable]


class until:
    """A condition that ends a `scan`. Return it from the step, after everything else.

    Parameters
    ----------
    condition : tensor of shape ()
        The loop ends after the first step at which this is true, and keeps that step's outputs. `n_steps` is then a
        limit.

    Examples
    --------
    >>> powers, _ = forno.scan(lambda x: (2 * x, forno.until(2 * x > 5)), outputs_info=T.ones(()), n_steps=100)
    >>> powers.eval().tolist()
    [2.0, 4.0, 8.0]
    """

    def __init__(self, condition: Operand) -> None:
        self.condition = T.as_tensor_variable(condition)
        if self.condition.ndim:
            raise TypeError(located(f"until takes a scalar, but {self.condition} is not one; use all() or any()"))


def scan(
    fn: StepFunction,
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    n_steps: Operand = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
    profile: Any = False,
    allow_gc: Any = None,
    strict: bool = False,
    return_list: bool = False,
) -> tuple[Any, Updates]:
    """Build a loop that repeats a step along sequences and carries state, as a recurrent network does.

    The loop runs in native code, its length may change from call to call, and `forno.grad` goes through it.

    Parameters
    ----------
    fn : callable
        The step, which is called with symbolic variables to build the loop's body. It takes a row of each sequence,
        then the previous value of each output that has an initial value, then the non-sequences. It returns the step's
        outputs, then optionally a dict of updates of shared variables, and then optionally an `until`.
    sequences : tensor of shape (n_steps, ...), or list of them, optional
        The tensors to step along, by their first axis. `dict(input=x, taps=[-1, 0])` gives `fn` several rows of one.
    outputs_info : tensor or list, optional
        For each output, its value before the first step, or None if `fn` does not read it. A state keeps its shape and
        dtype. `dict(initial=x, taps=[-2, -1])` gives `fn` several earlier values, which `x` holds as rows, oldest
        first.
    non_sequences : tensor or list, optional
        Values that every step is given whole. `fn` may also read any outer variable directly.
    n_steps : int or integer scalar tensor, optional
        The number of steps: by default, and at most, the length of the shortest sequence.
    truncate_gradient : int, default -1
        How many of the last steps the gradient goes back through. -1 means all.
    go_backwards : bool, default False
        Whether to read the sequences from their ends.
    mode, name, profile, allow_gc
        Accepted for Theano programs, and ignored.
    strict : bool, default False
        Whether to refuse a shared variable that `fn` reads but `non_sequences` does not list.
    return_list : bool, default False
        Whether to return a list even for one output.

    Returns
    -------
    outputs : TensorVariable of shape (n_steps, ...), or list of them
        Each output's values, in the order in which the steps ran.
    updates : dict
        The final values of the shared variables that the steps update. Pass it to `forno.function`.

    Examples
    --------
    >>> xs = T.vector("xs")
    >>> totals, _ = forno.scan(lambda x, total: total + x, sequences=xs, outputs_info=T.zeros(()))
    >>> totals.eval({xs: [1, 2, 3]}).tolist()
    [1.0, 3.0, 6.0]
    """
    results = _loop(fn, sequences, outputs_info, non_sequences, n_steps, truncate_gradient, go_backwards, strict)
    return results.stacks if return_list else _unlisted(results.stacks), results.updates


def map(
    fn: StepFunction,
    sequences: Any,
    non_sequences: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> tuple[Any, Updates]:
    """Apply a function to each row of some sequences. This is `scan` with no state.

    Parameters
    ----------
    fn : callable
        Takes a symbolic row of each sequence and then the non-sequences, and returns the outputs for that row.
    sequences : tensor of shape (n_steps, ...), or list of them
        The tensors to step along, by their first axis.
    non_sequences : tensor or list, optional
        Values that every step is given whole.
    truncate_gradient : int, default -1
        How many of the last steps the gradient goes back through. -1 means all.
    go_backwards : bool, default False
        Whether to read the sequences from their ends.
    mode, name
        Accepted for Theano programs, and ignored.

    Returns
    -------
    outputs : TensorVariable of shape (n_steps, ...), or list of them
        Each output's values, in the order in which the steps ran.
    updates : dict
        The final values of the shared variables that the steps update. Pass it to `forno.function`.

    Examples
    --------
    >>> rows = T.matrix("rows")
    >>> sums, _ = forno.map(lambda row: row.sum(), rows)
    >>> sums.eval({rows: [[1, 2], [3, 4]]}).tolist()
    [3.0, 7.0]
    """
    return scan(fn, sequences, None, non_sequences, None, truncate_gradient, go_backwards)


def reduce(
    fn: StepFunction,
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> tuple[Any, Updates]:
    """Accumulate along sequences. This is `scan` with only the last value of each output.

    Parameters
    ----------
    fn : callable
        Takes a symbolic row of each sequence, the accumulated values and the non-sequences, and returns the new
        accumulated values.
    sequences : tensor of shape (n_steps, ...), or list of them
        The tensors to step along, by their first axis.
    outputs_info : tensor or list
        The initial values, as in `scan`.
    non_sequences : tensor or list, optional
        Values that every step is given whole.
    go_backwards : bool, default False
        Whether to read the sequences from their ends.
    mode, name
        Accepted for Theano programs, and ignored.

    Returns
    -------
    outputs : TensorVariable or list of them
        Each output's value after the last step. Over empty sequences, that is its initial value.
    updates : dict
        The final values of the shared variables that the steps update. Pass it to `forno.function`.

    Examples
    --------
    >>> xs = T.vector("xs")
    >>> product, _ = forno.reduce(lambda x, so_far: so_far * x, xs, T.ones(()))
    >>> float(product.eval({xs: [2, 3, 4]}))
    24.0
    """
    results = _loop(fn, sequences, outputs_info, non_sequences, None, -1, go_backwards, False)
    pairs = zip(results.finals, results.stacks, strict=True)
    return _unlisted([stack[-1] if final is None else final for final, stack in pairs]), results.updates


def foldl(
    fn: StepFunction, sequences: Any, outputs_info: Any, non_sequences: Any = None, mode: Any = None, name: Any = None
) -> tuple[Any, Updates]:
    """Accumulate along sequences from the first row to the last, as `reduce` does by default.

    Parameters
    ----------
    fn : callable
        Takes a symbolic row of each sequence, the accumulated values and the non-sequences, and returns the new
        accumulated values.
    sequences : tensor of shape (n_steps, ...), or list of them
        The tensors to step along, by their first axis.
    outputs_info : tensor or list
        The initial values, as in `scan`.
    non_sequences : tensor or list, optional
        Values that every step is given whole.
    mode, name
        Accepted for Theano programs, and ignored.

    Returns
    -------
    outputs : TensorVariable or list of them
        Each output's value after the last step. Over empty sequences, that is its initial value.
    updates : dict
        The final values of the shared variables that the steps update. Pass it to `forno.function`.

    Examples
    --------
    >>> xs = T.vector("xs")
    >>> number, _ = forno.foldl(lambda digit, so_far: 10 * so_far + digit, xs, T.zeros(()))
    >>> float(number.eval({xs: [1, 2, 3]}))
    123.0
    """
    return reduce(fn, sequences, outputs_info, non_sequences)


def foldr(
    fn: StepFunction, sequences: Any, outputs_info: Any, non_sequences: Any = None, mode: Any = None, name: Any = None
) -> tuple[Any, Updates]:
    """Accumulate along sequences from the last row to the first, as `reduce` does with `go_backwards`.

    Parameters
    ----------
    fn : callable
        Takes a symbolic row of each sequence, the accumulated values and the non-sequences, and returns the new
        accumulated values.
    sequences : tensor of shape (n_steps, ...), or list of them
        The tensors to step along, by their first axis.
    outputs_info : tensor or list
        The initial values, as in `scan`.
    non_sequences : tensor or list, optional
        Values that every step is given whole.
    mode, name
        Accepted for Theano programs, and ignored.

    Returns
    -------
    outputs : TensorVariable or list of them
        Each output's value after the last step. Over empty sequences, that is its initial value.
    updates : dict
        The final values of the shared variables that the steps update. Pass it to `forno.function`.

    Examples
    --------
    >>> xs = T.vector("xs")
    >>> number, _ = forno.foldr(lambda digit, so_far: 10 * so_far + digit, xs, T.zeros(()))
    >>> float(number.eval({xs: [1, 2, 3]}))
    321.0
    """
    return reduce(fn, sequences, outputs_info, non_sequences, go_backwards=True)


@dataclass(frozen=True)
class _Results:
    stacks: list[TensorVariable]
    finals: list[TensorVariable | None]
    updates: Updates


@dataclass(frozen=True)
class _History:
    """The states that hold an output's latest values, oldest first, and those of them that the step reads."""

    states: list[TensorVariable]
    taps: list[int]


def _loop(
    fn: StepFunction,
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any,
    n_steps: Operand,
    truncate_gradient: int,
    go_backwards: bool,
    strict: bool,
) -> _Results:
    views = [view for entry in _listed(sequences) for view in _tapped(entry, go_backwards)]
    step = Step(_step_count(views, n_steps), gradient_steps=_gradient_steps(truncate_gradient))
    rows = [step.add_sequence(view) for view in views]
    entries = _listed(outputs_info)
    histories = [_history(step, entry) for entry in entries]
    earlier = [history.states[tap] for history in histories if history for tap in history.taps]
    fixed = [T.as_tensor_variable(each) for each in _listed(non_sequences)]

    first_made = next(VariableStorage.serials)
    outputs, updates, step.stop = _parse_step_result(fn(*rows, *earlier, *fixed))
    if histories and len(histories) != len(outputs):
        raise ValueError(
            located(f"outputs_info has {len(histories)} entries, but the step gives {len(outputs)} outputs; ")
            + "use None for an output that no step reads"
        )
    settled = [_settled(*each) for each in zip(entries, histories, outputs, strict=False)]
    if any(builtins.map(operator.is_not, settled, entries, strict=True)):
        return _loop(fn, sequences, settled, non_sequences, n_steps, truncate_gradient, go_backwards, strict)
    histories = histories or [None] * len(outputs)
    for position, history in enumerate(histories):
        if history:
            outputs[position] = _as_state(outputs[position], history.states[-1], f"output {position}")
            step.next_states |= zip(history.states, [*history.states[1:], outputs[position]], strict=True)
    step.outputs = outputs
    stepped = _add_variables(step, updates, fixed, first_made, strict)
    if any(isinstance(node.op, Average) for node in step.varying()):
        raise NotImplementedError(
            located("distributed.average cannot be used inside a step; average the loop's results")
        )
    step.stabilise()
    handle = step.close()

    stacks = [Pick("stack", index)(handle) for index in range(len(outputs))]
    if step.stop is not None:
        taken = as_size(0), as_size(1), Pick("count")(handle)
        stacks = [Slice(0, (False,))(stack, *taken) for stack in stacks]
    changes = Updates((variable, step.final(state)(handle)) for variable, state in stepped.items())
    for variable in changes.keys() - updates.keys():
        variable.default_update = changes[variable]
    finals = [step.final(history.states[-1])(handle) if history else None for history in histories]
    return _Results(stacks, finals, changes)


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _unlisted(results: list[TensorVariable]) -> Any:
    return results[0] if len(results) == 1 else results or None


def _with_taps(entry: Any, key: str) -> tuple[Any, list[int] | None]:
    if not isinstance(entry, Mapping):
        return entry, None
    if unknown := entry.keys() - {key, "taps"}:
        raise ValueError(located(f"this dict takes the keys {key!r} and 'taps', not {unknown.pop()!r}"))
    return entry.get(key), [operator.index(tap) for tap in _listed(entry.get("taps"))] or None


def _tapped(entry: Any, backwards: bool) -> list[TensorVariable]:
    """For each tap of a sequence, the rows that it reads, in the order of the steps."""
    given, taps = _with_taps(entry, "input")
    if given is None or not (sequence := T.as_tensor_variable(given)).ndim:
        raise TypeError(located(f"a sequence needs an axis to step along, but {given} has none; use non_sequences"))
    first, last = min([0, *(taps or ())]), max([0, *(taps or ())])
    views = [sequence[tap - first : tap - last or None] for tap in taps or ()] if first < last else None
    return [view[::-1] if backwards else view for view in views or [sequence] * len(taps or [0])]


def _step_count(sequences: Sequence[TensorVariable], n_steps: Operand) -> TensorVariable:
    if n_steps is None:
        if not sequences:
            raise ValueError(located("a loop needs sequences or n_steps, to set its number of steps"))
        return functools.reduce(T.minimum, builtins.map(Extent(0), sequences))
    if (count := T.as_tensor_variable(n_steps)).ndim or kind_of(count.dtype) not in "iu":
        raise ValueError(located(f"n_steps must be an integer scalar, but {count} has type {count.type}"))
    return as_size(n_steps)


def _gradient_steps(limit: int) -> int | None:
    if not isinstance(limit, int | np.integer) or not (limit == -1 or limit > 0):
        raise ValueError(located(f"the number of gradient steps must be positive, or -1 for all, not {limit!r}"))
    return None if limit == -1 else int(limit)


def _history(step: Step, entry: Any) -> _History | None:
    given, taps = _with_taps(entry, "initial")
    if given is None:
        if taps:
            raise ValueError(located("an output with taps needs an initial value"))
        return None
    initial, taps = T.as_tensor_variable(given), taps or [-1]
    if initial.weak and initial.dtype == "float64" and not config.strict:  # it must not widen the step
        initial = T.cast(initial, config.floatX)
    if max(taps) >= 0:
        raise ValueError(located(f"a step can read only earlier outputs, so their taps must be negative, not {taps}"))
    if taps == [-1]:
        return _History([step.add_state(initial)], taps)
    rule = f"taps {taps} need an initial value with {-min(taps)} rows"
    if not initial.ndim:
        raise ValueError(located(rule))
    with demanding(rule):
        return _History([step.add_state(initial[row]) for row in range(-min(taps))], taps)


def _settled(entry: Any, history: _History | None, output: TensorVariable) -> Any:
    """An entry of `outputs_info`. A weak initial value, such as 0, takes the dtype that the step gives the state."""
    given, taps = _with_taps(entry, "initial")
    if config.strict or history is None or output.dtype == history.states[-1].dtype:
        return entry
    initial, dtype = T.as_tensor_variable(given), config.floatX if output.weak else output.dtype
    if not initial.weak or not is_float(output.dtype) or dtype == history.states[-1].dtype:
        return entry
    return {"initial": T.cast(initial, dtype), "taps": taps}


def _parse_step_result(
    returned: Any,
) -> tuple[list[TensorVariable], dict[SharedVariable, TensorVariable], TensorVariable | None]:
    """The outputs, updates and stop condition in what a step returns."""
    items = [returned] if _is_updates(returned) else _listed(returned)
    stop = T.cast(items.pop().condition, "bool") if items and isinstance(items[-1], until) else None
    changes = [item.items() if isinstance(item, Mapping) else item for item in items if _is_updates(item)]
    outputs = [item for item in items if not _is_updates(item)]
    if len(outputs) == 1 and (changes or stop is not None):
        outputs = _listed(outputs[0])
    if any(output is None or isinstance(output, until) for output in outputs):
        raise ValueError(located("a step returns its outputs, then any updates, and last any until"))
    updates = dict(explicit_updates([pair for pairs in changes for pair in pairs]).values())
    return [T.as_tensor_variable(output) for output in outputs], updates, stop


def _is_updates(item: Any) -> bool:
    if not isinstance(item, list | tuple):
        return isinstance(item, Mapping)
    return all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], SharedVariable) for pair in item
    )


def _as_state(value: TensorVariable, state: TensorVariable, subject: str) -> TensorVariable:
    """`value` with the type of `state`, whose next value it is."""
    if value.ndim != state.ndim:
        raise ValueError(
            located(f"a state must keep its shape, but {subject} has {value.ndim} dimensions after a step ")
            + f"and {state.ndim} in outputs_info"
        )
    if not fits(value, state.dtype):
        raise ValueError(
            located(f"a state must keep its dtype, but {subject} is {value.dtype} after a step ")
            + f"and {state.dtype} in outputs_info; cast one of them"
        )
    with demanding(f"a state must keep its shape, and {subject} starts with an axis of size 1"):
        return T.patternbroadcast(T.cast(value, state.dtype), state.broadcastable)


def _add_variables(
    step: Step,
    updates: Mapping[SharedVariable, TensorVariable],
    fixed: Sequence[TensorVariable],
    first_made: int,
    strict: bool,
) -> dict[SharedVariable, TensorVariable]:
    """Make a state of each shared variable that changes from step to step, and give those states.

    Beside `updates`, these are the random streams that the step made, and statistics that it gathers as it goes.
    """
    outside = {node: node for node in fixed if not isinstance(node, SharedVariable)}
    placeholders, changes = {*step.sequences, *step.initial}, dict(updates)

    def changes_implicitly(variable: SharedVariable) -> bool:
        update = variable.default_update
        is_new = variable.storage.serial > first_made
        return update is not None and (is_new or not placeholders.isdisjoint(toposort([update])))

    while True:
        nodes = postorder([*step.roots, *changes.values()], lambda node: () if node in outside else node.inputs)
        read = [node for node in nodes if isinstance(node, SharedVariable)]
        if not (
            implicit := [variable for variable in read if variable not in changes and changes_implicitly(variable)]
        ):
            break
        changes |= dict(explicit_updates([(each, each.default_update)]).popitem()[1] for each in implicit)

    # Clones share a storage. As in a function, the first update of it counts.
    updated = {variable.storage: variable for variable in reversed(changes)}
    states = {storage: step.add_state(variable) for storage, variable in reversed(updated.items())}
    step.next_states |= {states[storage]: changes[variable] for storage, variable in updated.items()}
    step.substitute(outside | {variable: states[variable.storage] for variable in read if variable.storage in states})
    if strict and (unlisted := [each for each in read if each.storage not in states and each not in fixed]):
        raise MissingInputError(located(f"the step reads {unlisted[0]}; strict=True needs it among non_sequences"))
    return {variable: states[storage] for storage, variable in reversed(updated.items())}
