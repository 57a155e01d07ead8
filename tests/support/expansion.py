"""Expansion of composite ops. It is apart from `cases.py` so that tests can use it without SciPy."""

from forno.dsl.graph import Composite, rewrite


def expanded(outputs):
    """The graph as the compiler gets it."""
    return rewrite(outputs, lambda node: node.op.expand(*node.inputs) if isinstance(node.op, Composite) else None)
