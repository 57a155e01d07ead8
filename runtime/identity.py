"""Which tensor of a weight file belongs to which variable. `native/identity.c` follows the same rules.

Variables of one name, dtype and shape form a group, in which the order of creation tells them apart. A file also holds
"marks", which are hashes of how the saved functions use each variable. They show when that order has changed, and they
pick out the variables of some functions from a file of more.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

# A mark's first letter gives its kind. The kinds are listed from the most reliable to the least.
OUTPUT = "o"  # the variable's role in one output's expression
OPERATION = "p"  # the first expression that combines it with the data
FUNCTION = "f"  # its role in a whole function, with its outputs in order
SPACING = "s"  # the same, with the number of variables that were created between the function's first and this one
KINDS = OUTPUT + OPERATION + FUNCTION + SPACING

SWAPPED = (
    "may belong to another variable of the same name and shape. Create the layers in the order that they had when the "
    "file was saved, and pass the same functions. Layers with names of their own can be created in any order"
)
AMBIGUOUS = (
    "is one of several variables of its name, and the file has another number of those. If it is of this model, pass "
    "all the functions that were saved. Layers with names of their own need no such care"
)


class WeightIdentity(NamedTuple):
    """What a reader knows of a variable besides its name."""

    record: str  # as a file holds it: its group, its position in the group, and its marks
    random: bool  # whether it is the state of a random stream, which may match a record at any position
    by_position: str  # its name in a file of format 1 with no records
    by_position_alone: str  # and in such a checkpoint, if the training function wrote that by itself


def match(identities: Mapping[str, WeightIdentity], records: Mapping[str, str], file: str) -> dict[str, str]:
    """The file's name for each variable whose group it knows. `records` are the file's, by name."""
    stored, found, taken = _groups(records), {}, set()
    for group, members in _groups({name: each.record for name, each in identities.items()}).items():
        for each in members.values() if group in stored else ():
            chosen = _choose(each, identities[each.name].random, members, stored[group])
            if isinstance(chosen, str):
                raise ValueError(f"{file} does not fit: {each.name!r} {chosen}")
            if chosen.name in taken:
                raise ValueError(f"{file} has no value for {each.name!r}")
            found[each.name] = chosen.name
            taken.add(chosen.name)
    return found


class _Record(NamedTuple):
    name: str
    position: str
    marks: frozenset[str]


_Group = Mapping[str, _Record]  # by position


def _groups(records: Mapping[str, str]) -> Mapping[str, _Group]:
    groups: dict[str, dict[str, _Record]] = defaultdict(dict)
    for name, record in records.items():
        group, position, *marks = [*record.split(" "), ""]
        groups[group].setdefault(position, _Record(name, position, frozenset(marks) - {""}))
    return groups


def _score(own: _Record | None, stored: _Record, kinds: str = KINDS) -> list[int]:
    """How many marks of each kind they share."""
    shared = [mark[0] for mark in own.marks & stored.marks] if own else []
    return [shared.count(kind) for kind in kinds]


def _choose(own: _Record, random: bool, members: _Group, stored: _Group) -> _Record | str:
    """A variable's record in the file, or an error message."""
    if positional := stored.get(own.position):
        if positional.marks == own.marks:
            return positional
        # A rival is a record that fits this variable better than `positional` does, and better than it fits the
        # variable at the rival's own position.
        # Spacing does not count here, since it changes with every layer that is added.
        kinds = KINDS.removesuffix(SPACING)
        rivals = [
            each
            for position, each in stored.items()
            if _score(own, each, kinds)
            > max(_score(own, positional, kinds), _score(members.get(position), each, kinds))
        ]
        if rivals and not random:
            return SWAPPED
        return rivals[0] if len(rivals) == 1 else positional
    best, *others = sorted(stored.values(), key=lambda each: _score(own, each), reverse=True)
    if not any(_score(own, best)) or (others and _score(own, others[0]) == _score(own, best)):
        return AMBIGUOUS
    # Of variables that the same operation reads, such as twin heads, only the very same function can pick one.
    has_twins = sum(any(_score(own, each, OPERATION)) for each in stored.values()) > 1
    return AMBIGUOUS if has_twins and not any(_score(own, best, SPACING)) else best
