"""What the driver adds to `Procedure`: mutable variables, endless loops, atomics, the clock and the CPU's modes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from llvmlite import ir

from ...llvm.builder import INT32, VOID, WORD, Procedure, Value
from ...target import Target
from .system import system_calls


class StackVariable:
    """A 64-bit variable that can be assigned many times."""

    def __init__(self, code: FunctionBuilder, initial: Value | int) -> None:
        self._code, self._pointer = code, code.allocate(1)
        self.set(initial)

    def get(self) -> Value:
        return Value(self._code.builder, self._code.builder.load(self._pointer))

    def set(self, value: Value | int) -> None:
        self._code.builder.store(self._code.word(value).raw, self._pointer)


class FunctionBuilder(Procedure):
    """A function of the driver under construction. Only names that start with `forno_` are exported."""

    def __init__(self, module: ir.Module, target: Target, name: str, arity: int, inline: bool = True) -> None:
        super().__init__(module, name, arity, exported=name.startswith("forno_"))
        self.target = target
        self.system = system_calls(self)
        self.function.attributes.add("optsize")  # unrolled loops would gain nothing here, and are slow to compile
        if not inline:
            self.function.attributes.add("noinline")

    def __enter__(self) -> Self:
        return self

    def allocate(self, count: int) -> ir.Value:
        block = self.builder.block
        self.builder.position_at_start(self.function.entry_basic_block)
        pointer = self.builder.alloca(WORD, count if count > 1 else None)
        self.builder.position_at_end(block)
        return pointer

    def stack(self, count: int) -> Value:
        """The address of `count` words on the stack."""
        return Value(self.builder, self.builder.ptrtoint(self.allocate(count), WORD))

    def leave_if(self, condition: Value, result: Value | int = 0) -> None:
        with self.when(condition):
            self.leave(result)

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """An endless loop. It yields a function that breaks out of the loop if a condition holds."""
        builder = self.builder
        body, after = self.function.append_basic_block(), self.function.append_basic_block()

        def stop_if(condition: Value) -> None:
            rest = self.function.append_basic_block()
            builder.cbranch(condition.raw, after, rest)
            builder.position_at_end(rest)

        builder.branch(body)
        builder.position_at_end(body)
        yield stop_if
        builder.branch(body)
        builder.position_at_end(after)

    def acquire(self, address: Value) -> Value:
        """An atomic load that makes visible all writes from before the matching `release`."""
        return Value(self.builder, self.builder.load_atomic(address.pointer(WORD), "acquire", 8))

    def release(self, address: Value, value: Value | int) -> None:
        self.builder.store_atomic(self.word(value).raw, address.pointer(WORD), "release", 8)

    def add_atomically(self, address: Value, amount: Value) -> None:
        self.builder.atomic_rmw("add", address.pointer(WORD), amount.raw, "acq_rel")

    def replace(self, address: Value, old: Value | int, new: Value | int) -> Value:
        """An atomic compare-and-swap: store `new` if the word is still `old`, and return whether it was."""
        pair = self.builder.cmpxchg(address.pointer(WORD), self.word(old).raw, self.word(new).raw, "acq_rel", "acquire")
        return Value(self.builder, self.builder.extract_value(pair, 1))

    def pause(self) -> None:
        """Tell the CPU that this is a spin loop."""
        if hint := self.target.isa.architecture.spin_hint:
            name, arguments = hint
            self.call(name, *(Value(self.builder, INT32(number)) for number in arguments), result=VOID)

    def prefetch(self, address: Value) -> None:
        for_reading, into_every_cache, data = (Value(self.builder, INT32(number)) for number in (0, 3, 1))
        pointer = Value(self.builder, address.pointer(WORD))
        self.call("llvm.prefetch.p0", pointer, for_reading, into_every_cache, data, result=VOID)

    def nanoseconds(self) -> Value:
        """A monotonic clock."""
        return self.system.nanoseconds()

    @contextmanager
    def flushing_denormals(self) -> Iterator[None]:
        """Denormal numbers, which many CPUs handle slowly, count as zero inside. The old mode returns afterwards."""
        control = self.target.isa.architecture.float_control
        if control is None:
            yield
            return
        if control.through_memory:
            saved = self.stack(2)
            old, new = (Value(self.builder, (saved + 8 * word).pointer(WORD)) for word in range(2))
            saved[1] = control.flushing
            self.call(control.read, old, result=VOID)
        else:
            old, new = self.call(control.read), self.word(control.flushing)
        self.call(control.write, new, result=VOID)
        yield
        self.call(control.write, old, result=VOID)
