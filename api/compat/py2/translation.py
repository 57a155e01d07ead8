"""From Python 2 text to code. fissix changes the syntax; division keeps its old meaning through `__divide__`."""

from __future__ import annotations

import ast
import copy
import re
from functools import cache
from types import CodeType
from typing import Any

from fissix.pgen2.parse import ParseError
from fissix.pgen2.tokenize import TokenError
from fissix.refactor import RefactoringTool, get_fixers_from_package

# `future` would hide whether a file asked for true division. The others add import lines, which would shift the line
# numbers in tracebacks; `surroundings.BUILTINS` has their names.
_LEFT_OUT = ("fix_future", "fix_intern", "fix_reduce", "fix_reload")


def translate(source: str, path: str) -> CodeType:
    """The code of a module, with its line numbers kept."""
    try:
        text = str(_tool().refactor_string(source + "\n", path))
    except (ParseError, TokenError) as error:
        try:
            return compile(source, path, "exec", dont_inherit=True)  # it may be Python 3 already
        except SyntaxError:
            line, column = error.context[1] if isinstance(error, ParseError) else error.args[1]
            raise SyntaxError("invalid syntax", (path, line, column + 1, None)) from None
    try:
        tree = ast.parse(text, path)
    except TabError:  # to Python 2, a tab was eight columns
        tree = ast.parse(re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(8), text), path)
    futures = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    if not any(name.name == "division" for node in futures for name in node.names):
        tree = ast.fix_missing_locations(_ClassicDivision().visit(tree))
    return compile(tree, path, "exec", dont_inherit=True)


@cache
def _tool() -> Any:
    return RefactoringTool([name for name in get_fixers_from_package("fissix.fixes") if not name.endswith(_LEFT_OUT)])


class _ClassicDivision(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Div):
            return node
        return ast.copy_location(ast.Call(_name("__divide__"), [node.left, node.right], []), node)

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Div):
            return [node]
        steps: list[ast.stmt] = []
        target = node.target
        # The target is read and then written, but its parts must be evaluated only once.
        for field in ("value", "slice"):
            if hasattr(target, field):
                steps.append(ast.Assign([ast.Name(f"__{field}__", ast.Store())], getattr(target, field)))
                setattr(target, field, _name(f"__{field}__"))
        old = copy.copy(target)
        old.ctx = ast.Load()
        steps.append(ast.Assign([target], ast.Call(_name("__divide__"), [old, node.value, ast.Constant(True)], [])))
        return [ast.copy_location(step, node) for step in steps]


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())
