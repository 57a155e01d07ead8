"""Formulas that overflow or cancel as written, and the forms that do not.

A stable form is built on the nodes of the original graph. So `grad` can go back through it while the gradient still
refers to the user's own variables, which `givens` may replace later.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..runtime.values.origin import attributed_to
from . import tensor as T
from .graph import rewrite
from .primitives import (
    Broadcast,
    Cast,
    Concatenate,
    Declare,
    Elementwise,
    Gather,
    Identity,
    LogSoftmax,
    Opaque,
    Pick,
    Reduce,
    Reshape,
    Shuffle,
    Slice,
    Softmax,
    TensorConstant,
    ZeroGrad,
)
from .primitives.scan import loop_of
from .variable import TensorVariable

# Ops that pick or copy elements of their first input, so that an elementwise function can go on either side of them.
_VIEWS = frozenset({Broadcast, Declare, Gather, Identity, Reshape, Shuffle, Slice, ZeroGrad})


def stabilise(outputs: Sequence[TensorVariable]) -> list[TensorVariable]:
    """Copies of `outputs` with every formula in its stable form."""
    return rewrite(outputs, stable_form)


def stable_form(node: TensorVariable, kept: Collection[TensorVariable] = ()) -> TensorVariable | None:
    """A safer expression for the value of `node`, if there is one that bypasses none of `kept`."""
    if not isinstance(node.op, Elementwise) or (rule := _RULES.get(node.op.name)) is None:
        return None
    with attributed_to(node.origin):
        form = rule(_Matcher(node, kept), node)
    if form is not None and node.name is not None:
        form.name = node.name
    return form


def _seen_through(views: Sequence[TensorVariable], x: TensorVariable) -> TensorVariable:
    for view in reversed(views):
        x = view.with_inputs([x, *view.inputs[1:]])
    return x


class _Matcher:
    """Recognises formulas behind views. Each method gives the formula's operand, with those views applied, or None."""

    def __init__(self, root: TensorVariable, kept: Collection[TensorVariable]) -> None:
        self.root, self.kept = root, kept

    def behind_views(self, x: TensorVariable) -> tuple[TensorVariable | None, list[TensorVariable]]:
        views: list[TensorVariable] = []
        while x is self.root or x not in self.kept:
            if type(x.op) not in _VIEWS and not (x.op == Cast("float64") and x.inputs[0].dtype == "float32"):
                return x, views
            views.append(x)
            x = x.inputs[0]
        return None, views

    def is_one(self, x: TensorVariable) -> bool:
        while isinstance(x.op, Shuffle | Cast | Broadcast) and x not in self.kept:
            x = x.inputs[0]
        return isinstance(x, TensorConstant) and x not in self.kept and x.data.size == 1 and x.data.item() == 1

    def inside(self, name: str, x: TensorVariable | None) -> TensorVariable | None:
        """u, if x is name(u)."""
        core, views = (None, []) if x is None else self.behind_views(x)
        return _seen_through(views, core.inputs[0]) if core and core.op == Elementwise(name) else None

    def beside_one(self, name: str, x: TensorVariable, sides: Sequence[int] = (0,)) -> TensorVariable | None:
        """u, if x is name(1, u); `sides` says where the 1 may stand."""
        core, views = self.behind_views(x)
        if core is not None and core.op == Elementwise(name):
            for side in sides:
                other = core.inputs[1 - side]
                if self.is_one(core.inputs[side]) and other.broadcastable == core.broadcastable:
                    return _seen_through(views, other)
        return None

    def one_plus(self, x: TensorVariable) -> TensorVariable | None:
        """u, if x is 1 + u."""
        return self.beside_one("add", x, (0, 1))

    def logit(self, x: TensorVariable | None) -> TensorVariable | None:
        """z, if x is sigmoid(z), 1 / (1 + exp(-z)) or exp(z) / (1 + exp(z))."""
        core, views = (None, []) if x is None else self.behind_views(x)
        if core is None or core.op != Elementwise("div"):
            return self.inside("sigmoid", x)
        top, bottom = core.inputs
        if (power := self.inside("exp", self.one_plus(bottom))) is None or power.broadcastable != core.broadcastable:
            return None
        if self.is_one(top):
            return _seen_through(views, -power)
        return _seen_through(views, power) if self.inside("exp", top) is power else None

    def is_probability(self, x: TensorVariable) -> bool:
        """Whether x is a view of a softmax or of a sigmoid."""
        core, _ = self.behind_views(x)
        return core is not None and bool(self.scores(core) or self.logit(core))

    def summed_powers(self, x: TensorVariable) -> tuple[TensorVariable, tuple[int, ...], list[TensorVariable]] | None:
        """u, the axes and the views, if x is a view of sum(exp(u), axes)."""
        core, views = self.behind_views(x)
        if core is None or not isinstance(core.op, Reduce) or core.op.kind != "sum":
            return None
        power = self.inside("exp", core.inputs[0])
        return None if power is None else (power, core.op.axes, views)

    def scores(self, x: TensorVariable) -> tuple[TensorVariable, int] | None:
        """z and the axis, if x itself is softmax(z) or exp(z) / sum(exp(z))."""
        if isinstance(x.op, Softmax):
            return x.inputs[0], x.op.axis
        if x.op != Elementwise("div") or (total := self.summed_powers(x.inputs[1])) is None:
            return None
        power, axes, views = total
        if len(axes) != 1 or self.inside("exp", x.inputs[0]) is not power:
            return None
        restored = Shuffle(tuple(None if axis == axes[0] else axis - (axis > axes[0]) for axis in range(x.ndim)))
        return (power, axes[0]) if [view.op for view in views] == [restored] else None


def _logarithm(match: _Matcher, node: TensorVariable) -> TensorVariable | None:
    """log of a softmax, of a sigmoid, of 1 + u, of 1 - u, or of a sum of exponentials.

    It goes inside a concatenation or a loop to meet a softmax or a sigmoid.
    """
    (x,) = node.inputs
    core, views = match.behind_views(x)
    if core is None:
        return None
    if scores := match.scores(core):
        return _seen_through(views, LogSoftmax(scores[1])(scores[0]))
    if logit := match.logit(x):
        return -T.softplus(-logit)
    if small := match.one_plus(x):
        return T.log1p(small)
    if small := match.beside_one("sub", x):
        return T.log1p(-small)
    if total := match.summed_powers(x):
        return _seen_through(views, T.logsumexp(*total[:2]))
    if isinstance(core.op, Concatenate) and any(map(match.is_probability, core.inputs)):
        return _seen_through(views, core.op(*map(T.log, core.inputs)))
    if isinstance(core.op, Pick) and core.op.kind == "stack":
        loop = loop_of(handle := core.inputs[0])
        if match.is_probability(output := loop.outputs[core.op.index]):
            wider = replace(loop, outputs=(*loop.outputs, *stabilise([T.log(output)])))
            return _seen_through(views, Pick("stack", len(loop.outputs))(wider(*handle.inputs)))
    if core.op == Elementwise("add"):
        first, second = (match.inside("exp", term) for term in core.inputs)
        if first and second:
            return _seen_through(views, T.logaddexp(first, second))
    return None


def _logarithm_of_one_plus(match: _Matcher, node: TensorVariable) -> TensorVariable | None:
    """log1p(exp(z)) -> softplus(z), log1p(-sigmoid(z)) -> -softplus(z), and log1p(-exp(z)) by expm1 near z = 0."""
    if power := match.inside("exp", node.inputs[0]):
        return T.softplus(power)
    taken = match.inside("neg", node.inputs[0])
    if power := match.inside("exp", taken):
        return T.switch(power > -0.5, T.log(-T.expm1(power)), T.log1p(-Opaque()(T.exp(power))))
    logit = match.logit(taken)
    return None if logit is None else -T.softplus(logit)


def _difference(match: _Matcher, node: TensorVariable) -> TensorVariable | None:
    """1 - sigmoid(z) -> sigmoid(-z), 1 - exp(z) -> -expm1(z), and exp(z) - 1 -> expm1(z)."""
    taken = match.beside_one("sub", node)
    if logit := match.logit(taken):
        return T.sigmoid(-logit)
    if power := match.inside("exp", taken):
        return -T.expm1(power)
    power = match.inside("exp", match.beside_one("sub", node, (1,)))
    return None if power is None else T.expm1(power)


def _quotient(match: _Matcher, node: TensorVariable) -> TensorVariable | None:
    """A sigmoid or a softmax that is written out."""
    if logit := match.logit(node):
        return T.sigmoid(logit)
    scores = match.scores(node)
    return None if scores is None else Softmax(scores[1])(scores[0])


_RULES = {"log": _logarithm, "log1p": _logarithm_of_one_plus, "sub": _difference, "div": _quotient}
