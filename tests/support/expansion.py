"""Expansion of composite ops. It is apart from `cases.py` so that tests can use it without SciPy."""

from forno.dsl.graph import Composite, rewrite
from forno.dsl.primitives import Predicate


def expanded(outputs, stays=lambda node: False):
    """The graph as the compiler gets it, but for the composites for which `stays` holds."""

    def expansion(node):
        expands = isinstance(node.op, Composite) and not isinstance(node.op, Predicate)
        return node.op.expand(*node.inputs) if expands and not stays(node) else None

    return rewrite(outputs, expansion)
