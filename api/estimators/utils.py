"""The n-grams of a sequence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

__all__ = ["iter_ngram", "iter_ngram_pad"]


def iter_ngram(
    seq: Iterable[Any], max_order: int, min_order: int | None = None, sent_start: Any = None, sent_end: Any = None
) -> Iterator[list[Any]]:
    """Iterate over the n-grams of a sequence.

    Parameters
    ----------
    seq : iterable
        The items, such as the words of a sentence.
    max_order : int
        The number of items in the longest n-gram.
    min_order : int, optional
        The number of items in the shortest n-gram. The default is `max_order`.
    sent_start : object, optional
        A marker that fills the positions before the first item. Without it, n-grams that would start there are left
        out.
    sent_end : object, optional
        A marker that is appended to the sequence `max_order - 1` times, and at least once.

    Yields
    ------
    list
        For each item in turn, the n-grams that end at it, from the shortest to the longest.

    Examples
    --------
    >>> from forno.estimators.utils import iter_ngram
    >>> list(iter_ngram("abc", max_order=2, min_order=1))
    [['a'], ['b'], ['a', 'b'], ['c'], ['b', 'c']]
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
    """Iterate over the n-grams of a sequence, each padded on the right to `max_order` items.

    Parameters
    ----------
    seq : iterable
        The items, such as the words of a sentence.
    max_order : int
        The number of items in the longest n-gram.
    min_order : int, optional
        The number of items in the shortest n-gram. The default is `max_order`.
    sent_start : object, optional
        A marker that fills the positions before the first item. Without it, n-grams that would start there are left
        out.
    sent_end : object, optional
        A marker that is appended to the sequence `max_order - 1` times, and at least once.
    padding : sequence, default ()
        At least `max_order - min_order` fillers. An n-gram that is k items short gets the last k of them.

    Yields
    ------
    list
        The n-grams of `iter_ngram`, in the same order, with their padding.

    Examples
    --------
    >>> from forno.estimators.utils import iter_ngram_pad
    >>> list(iter_ngram_pad("ab", max_order=2, min_order=1, padding=["-"]))
    [['a', '-'], ['b', '-'], ['a', 'b']]
    """
    if min_order is not None and len(padding) < max_order - min_order:
        raise ValueError(f"padding must have at least {max_order - min_order} items, but has {len(padding)}")
    for ngram in iter_ngram(seq, max_order, min_order, sent_start, sent_end):
        yield [*ngram, *padding[len(padding) - (max_order - len(ngram)) :]]
