"""From Python 2 text to code. fissix changes the syntax; division keeps its old meaning through `__divide__`."""

from __future__ import annotations

import ast
import copy
import os
import re
from functools import cache, lru_cache
from importlib.util import decode_source
from types import CodeType
from typing import Any

from fissix.pgen2.parse import ParseError
from fissix.pgen2.tokenize import TokenError
from fissix.refactor import RefactoringTool, get_fixers_from_package

# `future` would hide whether a file asked for true division. Most others add import lines, which would shift the line
# numbers in tracebacks; `surroundings.add_builtins` provides their names.
_LEFT_OUT = ("fix_execfile", "fix_future", "fix_intern", "fix_reduce", "fix_reload")
_CHANGED_BUILTINS = ("compile", "eval", "exec", "round")


@lru_cache(256)  # for an `eval` in a loop
def translate(
    source: str | bytes, path: str, mode: str = "exec", futures: frozenset[str] = frozenset(), in_package: bool = False
) -> CodeType:
    """The code of Python 2 text, with its line numbers kept. Text that cannot be Python 2 is compiled as it is.

    `futures` are the `__future__` features that it inherits. Only a module `in_package` imports its siblings by
    their bare names.
    """
    text = decode_source(source) if isinstance(source, bytes) else source
    if re.search(r"(?m)^from __future__ import annotations$", text):
        return _compile(ast.parse(text, path, mode), path, mode)
    try:
        # fissix looks for siblings beside the name that it is given.
        name = path if in_package else os.path.join(os.devnull, "script")
        new = str(_tool("print_function" in futures).refactor_string(text + "\n", name))
    except (ParseError, TokenError) as error:
        try:
            return _compile(ast.parse(text, path, mode), path, mode)
        except SyntaxError:
            line, column = error.context[1] if isinstance(error, ParseError) else error.args[1]
            raise SyntaxError("invalid syntax", (path, line, column + 1, None)) from None
    try:
        tree = ast.parse(new, path, mode)
    except TabError:  # to Python 2, a tab was eight columns
        tree = ast.parse(re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(8), new), path, mode)
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    if "division" not in futures.union(name.name for node in imports for name in node.names):
        tree = _ClassicDivision().visit(tree)
    return _compile(ast.fix_missing_locations(_OldBuiltins(tree).visit(tree)), path, mode)


def _compile(tree: Any, path: str, mode: str) -> CodeType:
    return compile(tree, path, mode, dont_inherit=True)


@cache
def _tool(print_function: bool) -> Any:
    fixers = [name for name in get_fixers_from_package("fissix.fixes") if not name.endswith(_LEFT_OUT)]
    return RefactoringTool(fixers, {"print_function": print_function})


class _OldBuiltins(ast.NodeTransformer):
    """`file` is not added to the built-in names, because libraries look there to tell Python 2 from Python 3."""

    def __init__(self, tree: ast.AST) -> None:
        definitions = ast.FunctionDef | ast.ClassDef | ast.alias
        self._defines_file = any(isinstance(node, definitions) and node.name == "file" for node in ast.walk(tree))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in _CHANGED_BUILTINS or not isinstance(node.ctx, ast.Load):
            return node
        return ast.copy_location(ast.Call(_name("__as_it_was__"), [node], []), node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "file" and not self._defines_file:
            node.func.id = "__open__"
        return node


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
