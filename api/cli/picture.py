"""Draws functions' graphs, through Graphviz."""

from __future__ import annotations

import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..aot.c.linking import BuildError
from ..dsl.graph import postorder
from ..dsl.primitives import Declare, Extent, Identity, Input, Shuffle
from ..dsl.shared import SharedVariable
from ..dsl.variable import TensorVariable
from ..functions import Function
from ..runtime.files import write_atomically


def draw(functions: Mapping[str, Function], path: Path) -> None:
    """Write a picture in the format that the suffix names. ".dot" is Graphviz's own text, and needs no Graphviz."""
    picture, kind = dot_text(functions).encode(errors="backslashreplace"), path.suffix[1:].lower()
    if kind not in ("dot", "pdf", "png", "svg"):
        raise ValueError(f"a picture's name ends in .svg, .png, .pdf or .dot, so not {path}")
    if kind != "dot":
        if not shutil.which("dot"):
            raise BuildError(f"drawing {path} needs the dot program: install Graphviz, or ask for a .dot file")
        result = subprocess.run(["dot", f"-T{kind}"], input=picture, capture_output=True)
        if result.returncode:
            raise BuildError(f"dot failed: {result.stderr.decode(errors='replace').strip()}")
        picture = result.stdout
    write_atomically(path, [picture])


def dot_text(functions: Mapping[str, Function]) -> str:
    lines = ["digraph model {", 'graph [fontname="Helvetica", labeljust=l]', 'node [fontname="Helvetica", shape=box]']
    for number, (name, function) in enumerate(functions.items()):
        lines += [f"subgraph cluster{number} {{", f"label={_quoted(name)}", *_graph(f"f{number}", function), "}"]
    return "\n".join([*lines, "}\n"])


def _graph(prefix: str, function: Function) -> Iterator[str]:
    """A box for each op, grouped by layer, and a dashed arrow for each update."""
    computation = function.computation
    outputs = [_shown(node) for node in computation.outputs]
    updates = [(_shown(value), variable) for variable, value in computation.updates]
    roots = [*computation.inputs, *outputs, *(node for pair in updates for node in pair)]
    sources: dict[TensorVariable, list[TensorVariable]] = {}  # without constants, and what is made of them alone
    for node in postorder(roots, _sources):
        if (fed := [each for each in _sources(node) if each in sources]) or node in roots or _is_given(node):
            sources[node] = fed
    nodes = list(sources)
    names = {node: f"{prefix}n{number}" for number, node in enumerate(nodes)}
    layers: defaultdict[tuple[str, int] | None, list[str]] = defaultdict(list)
    for node in nodes:
        layer = (node.origin.layer, node.origin.line) if node.origin.layer else None
        layers[layer].append(f"{names[node]} [{_attributes(node)}]")
    yield from layers.pop(None, [])
    for number, (layer, boxes) in enumerate(layers.items()):
        yield from (f"subgraph cluster{prefix}l{number} {{", f"label={_quoted(layer[0] if layer else '')}", *boxes, "}")
    yield from (f"{names[source]} -> {names[node]}" for node in nodes for source in sources[node])
    yield from (f"{names[value]} -> {names[variable]} [style=dashed, constraint=false]" for value, variable in updates)
    for number, (node, label) in enumerate(zip(outputs, function.labels, strict=True)):
        yield f"{prefix}o{number} [label={_quoted(label)}, shape=ellipse, style=filled, fillcolor=lightpink]"
        yield f"{names[node]} -> {prefix}o{number}"


def _shown(node: TensorVariable) -> TensorVariable:
    """Skips the ops that compute nothing, such as those that line up axes."""
    while isinstance(node.op, Declare | Identity) or (isinstance(node.op, Shuffle) and None in node.op.order):
        node = node.inputs[0]
    return node


def _sources(node: TensorVariable) -> list[TensorVariable]:
    """Sizes are left out."""
    data = node.inputs[: len(node.inputs) - len(node.op.size_inputs(node.inputs))]
    return [each for each in map(_shown, data) if not isinstance(each.op, Extent)]


def _is_given(node: TensorVariable) -> bool:
    return isinstance(node, SharedVariable) or isinstance(node.op, Input)


def _attributes(node: TensorVariable) -> str:
    if isinstance(node, SharedVariable):
        label = _quoted(f"{node.name or 'variable'} {node.storage.shape}")
        return f"label={label}, shape=cylinder, style=filled, fillcolor=lightblue"
    if isinstance(node.op, Input):
        return f"label={_quoted(node.name or 'input')}, shape=ellipse, style=filled, fillcolor=palegreen"
    return f"label={_quoted(f'{node.name} = {node.op.label}' if node.name else node.op.label)}"


def _quoted(text: str) -> str:
    printable = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return '"' + printable.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
