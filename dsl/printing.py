"""Graphs as text. Each node is printed once, so the text grows no faster than the graph."""

from __future__ import annotations

import dataclasses
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

from ..runtime.values.origin import located
from . import tensor as T
from .graph import Array, postorder, toposort
from .primitives import Cast, Contract, Elementwise, Extent, Identity, Pick, Reduce, Scan, Shuffle, TensorConstant
from .variable import TensorVariable

__all__ = ["Print", "debugprint", "pp", "pprint"]

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%", "pow": "**", "lt": "<", "le": "<=",
    "and": "&", "or": "|", "xor": "^", "shift_left": "<<", "shift_right": ">>",
}  # fmt: skip
_PREFIX = {"neg": "-", "invert": "~"}
# In characters. A longer subexpression gets a line of its own, and sooner if it is used twice. Not tuned.
_LONGEST_INLINE = 200
_LONGEST_REPEATED = 40


def pp(variable: Any) -> str:
    """Write an expression as a formula.

    Parameters
    ----------
    variable : TensorVariable
        The expression. Named variables inside it appear by name, and are not expanded.

    Returns
    -------
    str
        The formula. Long parts come first, on lines such as `t1 = ...`.

    Examples
    --------
    >>> x, y = T.vector("x"), T.vector("y")
    >>> forno.pp(T.tanh(x + y) * x)
    '(tanh((x + y)) * x)'
    """
    root = T.as_tensor_variable(variable)

    def operands(node: TensorVariable) -> Sequence[TensorVariable]:
        return node.inputs if node is root or node.name is None else ()

    order = postorder([root], operands)
    uses = Counter(source for node in order for source in operands(node))
    texts: dict[TensorVariable, str] = {}
    lines: list[str] = []
    for node in order:
        text = _formula(node, [texts[source] for source in node.inputs]) if operands(node) else repr(node)
        if node is not root and len(text) > (_LONGEST_INLINE if uses[node] == 1 else _LONGEST_REPEATED):
            lines.append(f"t{len(lines) + 1} = {text}")
            text = f"t{len(lines)}"
        texts[node] = text
    return "\n".join([*lines, texts[root]])


pprint = pp


def debugprint(obj: Any, depth: int = -1, print_type: bool = False, file: Any = None) -> str | None:
    """List the nodes of a variable, a list of them or a function, inputs first, with their types.

    `file` is a stream, or "str" to get the text back. Theano's `depth` and `print_type` have no effect.
    """
    if (computation := getattr(obj, "computation", None)) is not None:
        obj = computation.roots
    roots = [T.as_tensor_variable(each) for each in (obj if isinstance(obj, list | tuple) else [obj])]
    labels = {node: f"%{number}" for number, node in enumerate(toposort(roots))}
    lines = []
    for node, label in labels.items():
        text = _call(node, [labels[source] for source in node.inputs]) if node.inputs else node.op.label
        text += f" {node}" if isinstance(node, TensorConstant) and node.name is None else ""
        shape = ", ".join("?" if extent is None else str(extent) for extent in node.type.extents)
        lines.append(f"{label}: {node.dtype}[{shape}] = {text}" + ("" if node.name is None else f"  # {node.name}"))
    listing = "\n".join([*lines, "return " + ", ".join(labels[root] for root in roots)]) + "\n"
    if file == "str":
        return listing
    (file or sys.stdout).write(listing)
    return None


@dataclasses.dataclass(frozen=True)
class Print(Identity):
    """`Print("message")(x)` is `x`, and `eval` prints its value, or else its `attrs`. It cannot be compiled."""

    message: str = ""
    attrs: tuple[str, ...] = ("__str__",)
    can_compile: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "attrs", tuple(self.attrs))

    def known_value(self, *inputs: TensorVariable) -> None:
        return None

    def reference(self, *values: Array) -> Array:
        for name in self.attrs:
            value = getattr(values[0], name)
            print(self.message, name, "=", value() if callable(value) else value)
        return values[0]

    def expand(self, *inputs: TensorVariable) -> TensorVariable:
        raise NotImplementedError(located("compiled code cannot Print; make the value an output, or use .eval()"))


def _formula(node: TensorVariable, operands: Sequence[str]) -> str:
    match node.op:
        case Elementwise(name=name) if name in _INFIX:
            return f"({operands[0]} {_INFIX[name]} {operands[1]})"
        case Elementwise(name=name) if name in _PREFIX:
            return f"({_PREFIX[name]}{operands[0]})"
        case Cast() if isinstance(node.inputs[0], TensorConstant):
            return operands[0]
        case Shuffle(order=order) if order == (None,) * (node.ndim - (rank := node.inputs[0].ndim)) + (*range(rank),):
            return operands[0]
        case Shuffle(order=(1, 0)):
            return f"{operands[0]}.T"
        case Extent(axis=axis):
            return f"{operands[0]}.shape[{axis}]"
        case Contract(left=(row, inner), right=(other, column), out=out, accumulator=None) if (
            inner == other and out == (row, column)
        ):
            return f"({operands[0]} @ {operands[1]})"
    return _call(node, operands)


def _call(node: TensorVariable, operands: Sequence[str]) -> str:
    if isinstance(node.op, Scan):
        return f"scan({', '.join(operands[:-1])}, steps={operands[-1]})"
    in_label = {Elementwise: "name", Cast: "dtype", Reduce: "kind", Pick: "kind"}.get(type(node.op))
    names = [field.name for field in dataclasses.fields(node.op) if field.name != in_label]
    names = [name for name in names if (name, getattr(node.op, name)) != ("accumulator", None)]
    return f"{node.op.label}({', '.join([*operands, *(f'{name}={getattr(node.op, name)}' for name in names)])})"
