"""Tells the logger "forno" why a program was not in the cache.

A key is a hash, which cannot say what changed. So each compile leaves a note of what went into it, under the user's
line that it came from, and a later one is compared with the nearest of those notes.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping

from ..dsl.computation import Computation
from ..dsl.graph import toposort
from . import cache

NOTES_FOR_A_LINE = 16  # the newest that are kept; it only bounds the entry's size (not tuned)


def report(computation: Computation, key: str, trouble: str | None, facts: Mapping[str, str]) -> None:
    """`trouble` is what kept the entry `key` from being read, unless it was simply absent."""
    if not (roots := computation.roots):
        return
    nodes, origin = toposort(roots), roots[0].origin
    outline = cache.lasting_key(repr([(node.op.label, node.dtype, node.ndim) for node in nodes]))
    facts = {
        "the graph": f"{len(nodes)} nodes ({outline[:6]})",
        **facts,
        "the hash of forno and its libraries": cache.key()[:6],
    }
    notes_key = cache.lasting_key("notes, format 1", origin.file, str(origin.line))
    notes: dict[str, Mapping[str, str]] = json.loads(cache.load(notes_key) or "{}")
    reason = trouble or _reason(key, facts, notes)
    if failure := cache.store(notes_key, json.dumps(dict([*notes.items(), (key, facts)][-NOTES_FOR_A_LINE:])).encode()):
        reason = f"the cache cannot be written: {failure}"
    logging.getLogger("forno").info("%s: compiled, because %s", origin, reason)


def _reason(key: str, facts: Mapping[str, str], notes: Mapping[str, Mapping[str, str]]) -> str:
    if key in notes:
        return "its entry has been dropped from the cache"
    if not notes:
        return "the cache holds no earlier program from this line"
    changes = (
        [f"{name} changed from {note.get(name)} to {value}" for name, value in facts.items() if note.get(name) != value]
        for note in reversed(list(notes.values()))
    )
    fewest = min(changes, key=len)
    return ", and ".join(fewest) or "a name, an axis or an integer in the graph changed"
