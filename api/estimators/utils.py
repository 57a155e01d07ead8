"""The n-grams of a sequence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

__all__ = ["iter_ngram", "iter_ngram_pad"]


def iter_ngram(
    seq: Iterable[Any], max_order: int, min_order: int | None = None, sent_start: Any = None, sent_end: Any = None
) -> Iterator[list[Any]]:
    """For each item, the n-grams that end at it, from the shortest. `min_order` is `max_order` by default.

    `sent_start` fills the places before the first item, and `sent_end` follows the last until no n-gram holds an item.
    """
    shortest = max_order if min_order is None else min_order
    if not 1 <= shortest <= max_order:
        raise ValueError(f"orders must satisfy 1 <= min_order <= max_order, but are {min_order} and {max_order}")
    window = [] if sent_start is None else [sent_start] * max_order
    for item in chain(seq, [] if sent_end is None else [sent_end] * max(max_order - 1, 1)):
        window = [*window, item][-max_order:]
        yield from (window[-order:] for order in range(shortest, len(window) + 1))


def iter_ngram_pad(
    seq: Iterable[Any],
    max_order: int,
    min_order: int | None = None,
    sent_start: Any = None,
    sent_end: Any = None,
    padding: Sequence[Any] = (),
) -> Iterator[list[Any]]:
    """As `iter_ngram`, with each n-gram filled up to `max_order` by the last items of `padding`."""
    if min_order is not None and len(padding) < max_order - min_order:
        raise ValueError(f"padding must have at least {max_order - min_order} items, but has {len(padding)}")
    for ngram in iter_ngram(seq, max_order, min_order, sent_start, sent_end):
        yield [*ngram, *padding[len(padding) - (max_order - len(ngram)) :]]
