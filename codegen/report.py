"""The parts of `source`, `explain()` and `profile()` that all back ends share."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .ir.index import Symbol
from .ir.loops import Apply, Check, Nest, Reduction
from .kernels.printer import Parameter

LONGEST_NAME = 40  # characters of a model's name in an identifier; it only keeps the source readable


def model_names() -> Callable[[Parameter], str]:
    """A function that gives each buffer a unique identifier, derived from its name in the model."""
    numbers: dict[Parameter, int] = {}

    def name(parameter: Parameter) -> str:
        if isinstance(parameter, Symbol):
            return parameter.name
        stem = re.sub(r"[^A-Za-z0-9]+|^(?=\d)", "_", parameter.name[:LONGEST_NAME])
        return f"{stem}_{numbers.setdefault(parameter, len(numbers))}"  # no intrinsic's name ends like this

    return name


def description(nest: Nest, schedule: object) -> list[str]:
    """Three lines: the buffers written and read; the ops, loops and schedule; and the user's source lines."""
    made, read = (", ".join(dict.fromkeys(access.buffer.name for access in each)) for each in (nest.writes, nest.reads))
    names = Counter(
        each.name if isinstance(each, Apply) else _reduction(each) if isinstance(each, Reduction) else "index check"
        for each in nest.expressions
        if isinstance(each, Apply | Reduction | Check)
    )
    ops = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in names.items()) or "copy"
    loops, inner = (" x ".join(str(loop.extent) for loop in each) for each in (nest.loops, nest.inner_loops))
    when = "; only if the call ends early" if nest.undoes else ""
    lines = [
        f"{made} <- {read or 'nothing'}",
        f"  {ops}; loops {loops or 1}{f', reduction {inner}' if inner else ''}; {schedule}{when}",
        f"  {'; '.join(dict.fromkeys(map(str, nest.origins)))}",
    ]
    return ["".join(each if each.isprintable() else ascii(each)[1:-1] for each in line) for line in lines]


def _reduction(reduction: Reduction) -> str:
    """Its kind and, if they are narrower than its sum, its operands' dtypes."""
    dtypes = dict.fromkeys(operand.dtype.removeprefix("wide_") for operand in reduction.operands)
    return f"{reduction.kind} in {' and '.join(dtypes)}" if reduction.widens else reduction.kind


class KernelProfile(NamedTuple):
    """A kernel's nests with their schedules, the main one first, and what one call spends in it."""

    nests: Sequence[tuple[Nest, object]]
    seconds: float
    flops: float = 0


def profile_table(kernels: Sequence[KernelProfile], time_heading: str, has_flops: bool) -> str:
    """A row for each kernel, the slowest first."""
    total = sum(kernel.seconds for kernel in kernels) or 1
    lines = [f"kernel {time_heading:>9}  share{'  GFLOP/s' * has_flops}  what"]
    for number, ((main, *others), seconds, flops) in sorted(enumerate(kernels, 1), key=lambda each: -each[1].seconds):
        made, ops, origins = (line.strip() for line in description(*main))
        figures = f"{number:6} {seconds * 1e6:9.2f} {seconds / total:6.1%}"
        if has_flops:
            figures += f" {flops / seconds / 1e9:8.1f}" if flops and seconds else " " * 9
        more = f" (and {len(others)} more)" if others else ""
        lines += [f"{figures}  {origins}: {made}{more}", f"{'':{len(figures)}}    {ops}"]
    return "\n".join(lines) + "\n"
