"""`function`, which compiles expressions just in time."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .arguments import In, Out, Param, signature
from .dsl.collective import has_average
from .dsl.computation import Computation, prepare
from .dsl.diagnosis import Finding, find_nan
from .dsl.graph import Array, substitute, toposort
from .dsl.pickling import Versioned, with_format
from .dsl.random import get_rng
from .dsl.shared import SharedVariable, shared
from .dsl.sparse import without_sparse
from .dsl.variable import TensorVariable
from .history import PlottingHistory
from .runtime.executor import Chain, Executor
from .runtime.function import NativeFunction
from .runtime.identity import WeightIdentity
from .runtime.training.process_group import ProcessGroup
from .runtime.training.trainable import Fingerprint
from .runtime.values.config import checked_precision, config
from .runtime.values.convert import numbers
from .runtime.values.origin import located
from .runtime.values.storage import VariableStorage

if TYPE_CHECKING:
    from .distributed.averaging import Averaging
    from .dsl.splitting import Split
    from .jit.executor import JitDevice, JitExecutor
    from .quantization.report import QuantizationReport
    from .runtime.training.dataset import Feed
    from .runtime.training.validation import ValidationPlan

__all__ = ["Function", "In", "Out", "Param", "function", "to_device"]


@dataclass(frozen=True)
class Definition(Versioned):
    """Everything that defines a function, apart from its machine code."""

    computation: Computation
    inputs: tuple[In, ...]
    single: bool
    keys: tuple[Hashable, ...] | None
    name: str | None
    allow_downcast: bool | None
    # Each variable that `copy(swap=...)` put in, with a placeholder for the one that it replaced.
    stand_ins: tuple[tuple[VariableStorage, VariableStorage], ...] = ()
    precision: str | None = None  # None, in a pickle that records none, stands for `config.precision`


def function(
    inputs: Sequence[TensorVariable | In],
    outputs: Any = None,
    mode: object = None,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: bool | Sequence[SharedVariable] = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: object = None,
    on_unused_input: str | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Function:
    """Compile symbolic expressions into a callable that takes and returns NumPy arrays.

    A call computes the outputs and applies the updates in one native program, so a training step (forward pass,
    backward pass and optimiser) is one function. Machine code is generated at the first call, and cached on disk.

    Parameters
    ----------
    inputs : list of TensorVariable or In
        The placeholders that a call fills, in the order of its arguments. Shared variables are not listed.
    outputs : TensorVariable, or list or dict of them, optional
        What a call returns, as new arrays in the same form. With no outputs it returns `[]`.
    mode, accept_inplace, rebuild_strict, profile
        Accepted for Theano programs, and ignored.
    updates : dict or list of (SharedVariable, TensorVariable), optional
        The next value of each shared variable, as `forno.updates.adam` returns. Outputs and updates all read the values
        from before the call, and a call that fails changes nothing.
    givens : dict or list of (TensorVariable, TensorVariable), optional
        Variables to replace in the graph before compiling, each with its replacement.
    no_default_updates : bool or list of SharedVariable, default False
        Skip the `default_update` of all variables, or of those listed. Random states and batch normalisation's running
        statistics advance through such updates.
    name : str, optional
        What error messages call the function.
    allow_input_downcast : bool, optional
        True casts arguments to the inputs' dtypes whatever is lost, and False refuses every narrowing. By default
        float64 narrows to float32, and an integer input takes any whole numbers that fit.
    on_unused_input : {"raise", "warn", "ignore"}, default "raise"
        What to do about an input on which no output or update depends.
    device : {"cpu", "cuda", "cuda:N", "cuda-emulator"}, optional
        Where it runs. The default is `forno.config.device`.
    precision : {"float32", "bfloat16", "tf32"}, optional
        With "bfloat16", large matmuls and convolutions round their float32 operands to bfloat16, and sum in float32.
        Variables, arguments, results and all other ops stay as they are. "tf32" rounds less, and only on a GPU. The
        default is `forno.config.precision`.

    Returns
    -------
    Function
        The callable. It takes arguments by position, or by the inputs' names.

    Examples
    --------
    >>> x, total = T.vector("x"), forno.shared(0.0)
    >>> add = forno.function([x], x.sum(), updates={total: total + x.sum()})
    >>> add([3, 4])
    array(7., dtype=float32)
    >>> _ = add(x=[1, 2])
    >>> float(total.get_value())
    10.0
    """
    if not isinstance(inputs, list | tuple):
        raise TypeError(located(f"a function's inputs must be a list, such as [x], not {type(inputs).__name__}"))
    precision = config.precision if precision is None else checked_precision(precision)
    described = tuple(each if isinstance(each, In) else In(each) for each in inputs)
    keys, single = None, False
    if isinstance(outputs, Mapping):
        keys, outputs = tuple(outputs), list(outputs.values())
    elif not isinstance(outputs, list | tuple):
        single, outputs = outputs is not None, [] if outputs is None else [outputs]
    computation = prepare(
        [each.variable for each in described],
        [each.variable if isinstance(each, Out) else each for each in outputs],
        updates,
        givens,
        no_default_updates,
        on_unused_input or "raise",
    )
    computation, parts = without_sparse(computation)
    described = tuple(part for each, own in zip(described, parts, strict=True) for part in each.spread(own))
    return define(Definition(computation, described, single, keys, name, allow_input_downcast, (), precision), device)


def to_device(array: Any, device: str | None = None) -> Any:
    """Copy an array to a device, so that many calls can read it with no further transfer.

    Parameters
    ----------
    array : array-like
        The numbers, of any shape. They keep their dtype.
    device : {"cpu", "cuda", "cuda:N", "cuda-emulator"}, optional
        The default is `forno.config.device`.

    Returns
    -------
    ndarray or device array
        A copy that the functions of that device take as an argument. For "cpu" it is a NumPy array.

    Examples
    --------
    >>> forno.to_device(np.zeros((2, 3), "float32"), "cpu").shape
    (2, 3)
    """
    if (device := config.device if device is None else device) == "cpu":
        return numbers(array, "to_device").copy()
    from .jit.cuda import array_on, device_named

    return array_on(device_named(device), array)


def define(definition: Definition, device: str | None = None) -> Function:
    from .jit.executor import JitExecutor  # here, so that a program that only builds graphs never loads LLVM

    device = config.device if device is None else device
    precision = definition.precision or config.precision
    definition = definition if definition.precision else replace(definition, precision=precision)
    jit, group = _jit_device(device, precision), _process_group(definition.computation)
    title = f"function {definition.name!r}" if definition.name else "the function"
    takes = jit.signature(signature(title, definition.inputs, definition.allow_downcast))
    executor: Executor
    reporter: JitExecutor | Averaging
    if group.size > 1:
        from .distributed.averaging import Averaging

        reporter = Averaging(definition.computation, jit, definition.single)
        executor = Chain(reporter.executors, reporter)
    else:
        accepts = [parameter.accepts for parameter in takes.parameters]
        executor = reporter = JitExecutor(definition.computation, jit, definition.single, accepts)
    made = Function.around(executor, takes, definition.keys, _labels(definition))
    made.definition, made.device, made.precision = definition, device, precision
    made._group, made._reporter = group, reporter
    return made


def _jit_device(name: str, precision: str) -> JitDevice:
    """Only the device in use is imported."""
    if name == "cpu":
        from .jit.cpu import CpuJit

        return CpuJit(precision)
    from .jit.cuda import CudaJit

    return CudaJit(name, precision)


def _process_group(computation: Computation) -> ProcessGroup:
    """The processes that run a computation together."""
    if has_average(computation):
        from .distributed.world import WORLD

        if WORLD.size > 1:
            return WORLD
    return ProcessGroup()


def _labels(definition: Definition) -> list[str]:
    if definition.keys is not None:
        return [str(key) for key in definition.keys]
    outputs = enumerate(definition.computation.outputs, 1)
    return [output.name or ("output" if definition.single else f"output {position}") for position, output in outputs]


class Function(NativeFunction):
    """A compiled function. Make one with `forno.function`, and then call it or `fit` it.

    A pickle or deep copy holds its graph and its variables' values, with no machine code or device.

    Attributes
    ----------
    name : str or None
        The name that it was given.
    device : str
        Where it runs.
    precision : str
        The precision of its large float32 matmuls and convolutions.
    quantization : QuantizationReport or None
        If `forno.quantize` returned it, the sizes and errors of its layers. Copies and pickles leave this out.
    compile_count : int
        How many programs it has needed so far, whether they were compiled or found in the cache.
    source : str
        The generated kernels of its newest program.

    Examples
    --------
    >>> x = T.vector("x")
    >>> total = forno.function([x], x.sum(), name="total")
    >>> float(total([3, 4])), total.name, total.compile_count
    (7.0, 'total', 1)
    """

    definition: Definition
    device: str
    precision: str
    quantization: QuantizationReport | None = None
    _reporter: JitExecutor | Averaging
    _earlier_shapes: list[tuple[int, ...]] | None = None
    _history_type = PlottingHistory

    @property
    def name(self) -> str | None:
        return self.definition.name

    @property
    def computation(self) -> Computation:
        return self.definition.computation

    @property
    def compile_count(self) -> int:
        """How many programs it has needed so far, whether they were compiled or found in the cache."""
        return self._executor.program_count

    @property
    def newest_shapes(self) -> list[tuple[int, ...]] | None:
        """The shapes of the arguments for which it last needed a program, if it has been called."""
        return self._earlier_shapes if (own := self._reporter.newest_shapes) is None else own

    @property
    def source(self) -> str:
        """The kernel source of the newest program or, before any call, of one for plausible shapes."""
        return self._reporter.describe("source", None)

    def prepare(self, *shapes: Any, **named: Any) -> None:
        """Compile now for all the calls whose sizes lie in stated ranges, so that none of them waits for the compiler.

        No call is made, and no variable changes. Combinations of sizes that the function refuses, such as inputs with
        different batch sizes, are passed over.

        Parameters
        ----------
        *shapes, **named : tuple of int or range
            The shape of each input, by position or by name as in a call, with a size or a `range` of sizes for each
            axis. For an integer scalar, give its value or a `range` of values. For any other scalar, give `()`.

        Examples
        --------
        >>> x = T.matrix("x")
        >>> total = forno.function([x], x.sum(axis=1))
        >>> total.prepare((range(1, 9), 3))
        >>> count = total.compile_count
        >>> total(np.ones((5, 3))).shape, total.compile_count == count
        ((5,), True)
        """
        from .jit.executor import JitExecutor
        from .shapes.preparation import prepare

        inputs = self._signature.inputs
        if not isinstance(self._reporter, JitExecutor) or any(each.sparse for each in inputs):
            raise NotImplementedError(located("prepare takes functions of dense inputs that run in one process"))
        given = self._signature.match(shapes, named)
        prepare(self, self._reporter, [(each.label, shape) for each, shape in zip(inputs, given, strict=True)])

    def explain(self, *arguments: Any, **named: Any) -> str:
        """Describe the compiled program: its kernels, the ops fused into each, and how threads share them.

        Parameters
        ----------
        *arguments, **named : array-like
            The arguments of a call, which is not made. Without any, it describes the newest program or, before the
            first call, one for plausible shapes.

        Returns
        -------
        str
            A report to print.
        """
        given: list[Array] | None = self._signature.arrays(arguments, named) if arguments or named else None
        return self._reporter.describe("explain", given)

    def profile(self, *arguments: Any, seconds: float = 0.5, **named: Any) -> str:
        """Time each kernel. The calls update copies of the variables, so the model stays as it is.

        Parameters
        ----------
        *arguments, **named : array-like
            The arguments of the call to time.
        seconds : float, default 0.5
            How long to repeat the call.

        Returns
        -------
        str
            A table of each kernel's time and GFLOP/s, slowest first.
        """
        from .jit.profile import profile

        if has_average(self.computation):
            raise NotImplementedError(located("profile times functions that run in one process"))
        copies = {x: shared(x.get_value(), x.name, broadcastable=x.broadcastable) for x, _ in self.computation.updates}
        computation = self.copy(swap=copies).computation
        return profile(computation, self._signature.arrays(arguments, named), seconds, self.device, self.precision)

    def find_nan(self, *arguments: Any, **named: Any) -> Finding | None:
        """Find the op from which a NaN or an infinity in a call's outputs or updates comes.

        NumPy evaluates the graph and holds all its values at once, so pass one batch. No variable changes.

        Parameters
        ----------
        *arguments, **named : array-like
            The arguments of the call.

        Returns
        -------
        Finding or None
            None if all results are finite. Otherwise an object with the `node`, its `value` and its `operands`, which
            prints as a sentence that names the line of your program.

        Examples
        --------
        >>> x = T.vector("x")
        >>> forno.function([x], T.log(x).sum()).find_nan([1, 0]).value.tolist()
        [0.0, -inf]
        """
        return find_nan(self.computation, self._signature.arrays(arguments, named), self.labels)

    def get_shared(self) -> list[SharedVariable]:
        """List the shared variables that the function reads or updates.

        Returns
        -------
        list of SharedVariable
            Each one once: weights, the optimiser's state, running statistics and random states.
        """
        nodes = toposort(_roots(self.computation))
        return list({node.storage: node for node in nodes if isinstance(node, SharedVariable)}.values())

    def copy(
        self,
        share_memory: bool = False,
        swap: Mapping[SharedVariable, SharedVariable] | None = None,
        delete_updates: bool = False,
        name: str | None = None,
    ) -> Function:
        """Make another function on the same shared variables. For one with variables of its own, use `copy.deepcopy`.

        Parameters
        ----------
        share_memory : bool, default False
            Accepted for Theano programs, and ignored.
        swap : dict from SharedVariable to SharedVariable, optional
            Variables to replace, each by one of the same dtype, rank and broadcast pattern.
        delete_updates : bool, default False
            Whether to leave out all updates, so that calls change nothing.
        name : str, optional
            The copy's name. By default it is this function's.

        Returns
        -------
        Function
            The copy, on the same device.

        Examples
        --------
        >>> count = forno.shared(0)
        >>> peek = forno.function([], count, updates={count: count + 1}).copy(delete_updates=True)
        >>> int(peek()), int(peek())
        (0, 0)
        """
        old, swap = self.computation, swap or {}
        used = {variable.storage for variable in self.get_shared()}
        for before, after in swap.items():
            if not isinstance(before, SharedVariable) or before.storage not in used:
                raise ValueError(located(f"cannot swap {before}, which is not a shared variable of this function"))
            if not isinstance(after, SharedVariable) or after.type != before.type:
                raise TypeError(located(f"{before} can be swapped only for a shared variable of {before.type}"))
        by_storage = {before.storage: after for before, after in swap.items()}
        variables = [node for node in toposort(_roots(old)) if isinstance(node, SharedVariable)]
        roots = substitute(_roots(old), {node: by_storage.get(node.storage, node) for node in variables})
        outputs, pairs = roots[: len(old.outputs)], roots[len(old.outputs) :]
        updates = [] if delete_updates else list(zip(pairs[::2], pairs[1::2], strict=True))
        computation = prepare(old.inputs, outputs, updates, None, True, "ignore")
        replaced = dict(self.definition.stand_ins)
        replaced |= {new.storage: replaced.get(gone) or gone.placeholder() for gone, new in by_storage.items()}
        kept = tuple(replaced.items())
        changed = replace(self.definition, computation=computation, name=name or self.name, stand_ins=kept)
        return define(changed, self.device)

    def _redefined(self, **changes: Any) -> Function:
        """A function that takes the same calls. It keeps the last one's shapes, on which a build may fall back."""
        made = define(replace(self.definition, **changes), self.device)
        made._earlier_shapes = self.newest_shapes
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return with_format(define, self.definition)

    def _named_storages(self) -> dict[str, VariableStorage]:
        from .weight_names import named_variables

        return {name: variable.storage for name, variable in named_variables([self]).items()}

    def _identities(self) -> dict[str, WeightIdentity]:
        from .weight_names import identify

        return identify([self]).identities

    def _find_storage(self, name: Any) -> VariableStorage:
        is_used = isinstance(name, SharedVariable) and name.storage in self._executor.variables
        return name.storage if is_used else super()._find_storage(name)

    @cached_property
    def _plans(self) -> dict[tuple[Feed, ...], ValidationPlan]:
        return {}

    def _plan(self, feeds: Sequence[Feed]) -> ValidationPlan:
        if tuple(feeds) not in self._plans:
            from .runtime.training.validation import Pass, ValidationPlan

            split, parts = split_function(self, feeds)
            pairs = zip(parts, split.passes, strict=True)
            passes = [Pass(part._executor, each.operands, each.rules) for part, each in pairs]
            self._plans[tuple(feeds)] = ValidationPlan(split.method, passes, split.fixed_rows, split.addresses_rows)
        return self._plans[tuple(feeds)]

    def _fingerprint(self) -> tuple[Fingerprint, Sequence[VariableStorage]]:
        from .fingerprint import fingerprint

        found, variables = fingerprint(self.computation)
        return found, [variable.storage for variable in variables]

    def _draw_seed(self) -> int:
        return int(get_rng().random() * 2**53)


def split_function(function: Function, feeds: Sequence[Feed]) -> tuple[Split, list[Function]]:
    """The split of a validation function whose inputs are fed in these ways, and a function for each of its passes."""
    from .validation import split_by_feeds

    found = split_by_feeds(function, feeds)
    parts = [each.computation for each in found.passes]
    definitions = [
        Definition(part, tuple(map(In, part.inputs)), False, None, function.name, None, (), function.precision)
        for part in parts
    ]
    return found, [define(definition, function.device) for definition in definitions]


def _roots(computation: Computation) -> list[TensorVariable]:
    return [*computation.outputs, *(node for pair in computation.updates for node in pair)]
