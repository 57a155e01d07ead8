"""The further functions that a package needs in order to validate on a whole data set, one batch at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..codegen.ir.index import Shape
from ..dsl.splitting import Split
from ..functions import Function, split_function
from ..runtime.package.manifest import FunctionEntry, PassEntry, SplitEntry
from ..runtime.training.validation import usual_feeds
from ..runtime.values.errors import ShapeError
from ..shapes.family import Family, families

MOST_FREE = 3  # free sizes of a pass, which may lack the op that ties the inputs' lengths together


class Splits:
    """The splits of the functions with no updates. `functions` and `families` hold their passes, by made-up names."""

    def __init__(self, functions: Mapping[str, Function], found: Mapping[str, Family]) -> None:
        self.functions: dict[str, Function] = {}
        self.families: dict[str, Family] = {}
        self._splits: dict[str, tuple[Split, list[str]]] = {}
        for name, function in functions.items():
            if not function.computation.updates:
                split, parts = split_function(function, usual_feeds(function._signature.inputs))
                passes = {f"{name}, pass {number} of validation": part for number, part in enumerate(parts, 1)}
                if (shaped := _families(split, passes, found[name], len(function.parameters))) is None:
                    split, passes, shaped = replace(split, method="whole", passes=()), {}, {}
                self._splits[name] = split, list(passes)
                self.functions |= passes
                self.families |= shaped

    def nested(self, entries: Sequence[FunctionEntry]) -> list[FunctionEntry]:
        """The entries of the user's functions, each with those of its passes inside it."""
        by_name = {entry["name"]: entry for entry in entries}
        for name, (split, names) in self._splits.items():
            passes = [
                PassEntry(function=by_name.pop(own), operands=each.operands, rules=each.rules)
                for own, each in zip(names, split.passes, strict=True)
            ]
            by_name[name]["split"] = SplitEntry(
                method=split.method,
                passes=passes,
                fixed_rows=list(split.fixed_rows),
                addresses_rows=split.addresses_rows,
            )
        return list(by_name.values())


def _families(split: Split, passes: Mapping[str, Function], whole: Family, arity: int) -> dict[str, Family] | None:
    """None if the passes would need too many programs, as they do for all the sizes of a result with no fixed shape."""
    shapes = [_pinned(shape) for shape in whole.arguments[:arity]]
    found: dict[str, Family] = {}
    for (name, function), each in zip(passes.items(), split.passes, strict=True):
        given = {f"{name}.{number}": shapes[position] for number, position in enumerate(each.operands, 1)}
        try:
            found |= families({name: function}, given)
        except ShapeError:
            return None
        results = [_pinned(shape) for shape in found[name].outputs]
        if any(rule == "join" for rule, _ in each.rules) or not all(map(all, results)):
            return None
        if len(found[name].free) > max(len(whole.free), MOST_FREE):
            return None
        shapes += results
    return found


def _pinned(shape: Shape) -> list[int | None]:
    return [size if isinstance(size, int) and size else None for size in shape]
