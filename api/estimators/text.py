"""Networks that score every n-gram of a document, and keep the largest scores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils.validation import check_is_fitted

from ..dsl import tensor as T
from ..dsl.graph import Array
from ..dsl.layers import MergeLayer
from ..dsl.layers.base import Incoming, LayerShape
from ..dsl.variable import TensorVariable
from .network import Network
from .utils import iter_ngram_pad

__all__ = ["MaxpoolLayer", "PooledNetwork", "PooledVectorizer", "maxpool"]

_TEXT_OPTIONS = (
    "input", "encoding", "decode_error", "strip_accents", "lowercase", "preprocessor", "tokenizer", "stop_words",
    "token_pattern", "analyzer",
)  # fmt: skip


def maxpool(bounds: Any, z: Any) -> TensorVariable:
    """For each row (start, stop) of `bounds`, the maximum of each column of `z[start:stop]`, or 0 if that is empty.

    Of equal maxima, the first gets the gradient. The work grows with the longest range times the number of ranges.
    """
    bounds, z = T.cast(bounds, "int64"), T.as_tensor_variable(z)
    starts, lengths = bounds[:, :1], bounds[:, 1:2] - bounds[:, :1]
    starts, lengths = (T.addbroadcast(each, 1) for each in (starts, lengths))
    longest = T.concatenate([lengths[:, 0], T.ones([1], "int64")]).max()
    # Row 0 is for the empty ranges. A short range repeats its last row, and a negative start falls out of range.
    rows = T.concatenate([T.zeros([1, z.shape[1]], z.dtype), T.unbroadcast(z, 0, 1)])
    first = T.switch(lengths > 0, T.switch(starts < 0, rows.shape[0], starts + 1), 0)
    offsets = T.minimum(T.arange(longest), T.maximum(lengths - 1, 0))
    return rows[first + rows[first + offsets].argmax(axis=1), T.arange(z.shape[1])]


class MaxpoolLayer(MergeLayer):
    """`maxpool` of the inputs [bounds, z]."""

    def __init__(self, incomings: Iterable[Incoming], **kwargs: Any) -> None:
        super().__init__(incomings, **kwargs)
        if [len(shape) for shape in self.input_shapes] != [2, 2]:
            raise self._misfit(f"it needs two matrices, bounds and scores, but got shapes {self.input_shapes}")

    def get_output_shape_for(self, input_shapes: Any) -> LayerShape:
        return input_shapes[0][0], input_shapes[1][1]

    def get_output_for(self, inputs: Any, **kwargs: Any) -> TensorVariable:
        return maxpool(*inputs)


class PooledNetwork(Network):
    """Its X is (bounds, features), in which sample i is the rows bounds[i, 0] to bounds[i, 1] of features."""

    _takes_slices = False

    def _checked_X(self, X: Any, reset: bool, **rules: Any) -> Any:
        if not isinstance(X, tuple | list) or len(X) != 2:
            raise ValueError("X must be the pair (bounds, features), as PooledVectorizer gives")
        bounds, features = super()._checked_X(tuple(map(np.asarray, X)), reset)
        if bounds.shape[1:] != (2,) or bounds.dtype.kind not in "iu":
            raise ValueError(f"bounds must be two columns of integers, not {bounds.dtype} of shape {bounds.shape}")
        if not ((bounds[:, 0] >= 0) & (bounds[:, 0] <= bounds[:, 1]) & (bounds[:, 1] <= len(features))).all():
            raise ValueError(f"each row of bounds must be a start and a stop within the {len(features)} of features")
        return bounds.astype(np.int64), features

    def _row_count(self, X: Any) -> int:
        return len(X[0])

    def _take(self, X: Any, rows: Array) -> tuple[Any, ...]:
        starts, stops = X[0][rows].T
        bounds = _bounds_of(stops - starts)
        places = np.arange((stops - starts).sum()) + (starts - bounds[:, 0]).repeat(stops - starts)
        return bounds, X[1][places]


class PooledVectorizer(BaseEstimator):  # type: ignore[misc]
    """Turns documents into (bounds, n-gram ids). The text options are those of `CountVectorizer`.

    Each n-gram is a row of `max_order` word ids. An unknown word, or a place that a short n-gram leaves empty, gets
    an id that stands for that place.
    """

    def __init__(
        self,
        max_order: int,
        min_order: int | None = None,
        input: str = "content",
        encoding: str = "utf-8",
        decode_error: str = "strict",
        strip_accents: Any = None,
        lowercase: bool = True,
        preprocessor: Any = None,
        tokenizer: Any = None,
        stop_words: Any = None,
        token_pattern: str = r"(?u)\b\w\w+\b",
        analyzer: Any = "word",
        sent_start: str | None = None,
        sent_end: str | None = None,
        vocabulary: Any = None,
        dtype: Any = np.int64,
    ) -> None:
        self.max_order, self.min_order, self.sent_start, self.sent_end = max_order, min_order, sent_start, sent_end
        self.input, self.encoding, self.decode_error, self.strip_accents = input, encoding, decode_error, strip_accents
        self.lowercase, self.preprocessor, self.tokenizer = lowercase, preprocessor, tokenizer
        self.stop_words, self.token_pattern, self.analyzer = stop_words, token_pattern, analyzer
        self.vocabulary, self.dtype = vocabulary, dtype

    def fit(self, raw_documents: Iterable[Any], y: Any = None) -> Self:
        self.fit_transform(raw_documents)
        return self

    def fit_transform(self, raw_documents: Iterable[Any], y: Any = None) -> tuple[Array, Array]:
        documents, padding = list(self._ngrams(raw_documents)), self._padding()
        if self.vocabulary is None:
            words = dict.fromkeys([*padding, *(word for ngrams in documents for ngram in ngrams for word in ngram)])
            if len(words) == len(padding):
                raise ValueError("the vocabulary is empty: the documents are too short, or hold only stop words")
        else:
            given = self.vocabulary
            if isinstance(given, Mapping) and sorted(given.values()) != list(range(len(given))):
                raise ValueError("the ids in vocabulary must be 0, 1, 2 and so on")
            ordered = sorted(given, key=given.__getitem__) if isinstance(given, Mapping) else given
            words = dict.fromkeys([*(sorted(given) if isinstance(given, set) else ordered), *padding])
        self.vocabulary_ = {word: number for number, word in enumerate(words)}
        return self._numbered(documents)

    def transform(self, raw_documents: Iterable[Any]) -> tuple[Array, Array]:
        check_is_fitted(self)
        return self._numbered(list(self._ngrams(raw_documents)))

    def get_feature_names(self) -> list[str]:
        """The word of each id."""
        check_is_fitted(self)
        return list(self.vocabulary_)

    def _padding(self) -> list[str]:
        return [f"<place {place + 1}>" for place in range(self.max_order)]

    def _ngrams(self, documents: Iterable[Any]) -> Iterator[list[list[str]]]:
        if isinstance(documents, str | bytes):
            raise ValueError("expected an iterable of documents, but got one string")
        analyse = CountVectorizer(**{name: getattr(self, name) for name in _TEXT_OPTIONS}).build_analyzer()
        options = self.max_order, self.min_order, self.sent_start, self.sent_end, self._padding()
        return (list(iter_ngram_pad(analyse(document), *options)) for document in documents)

    def _numbered(self, documents: list[list[list[str]]]) -> tuple[Array, Array]:
        ids, blanks = self.vocabulary_, [self.vocabulary_[word] for word in self._padding()]
        rows = [list(map(ids.get, ngram, blanks)) for ngrams in documents for ngram in ngrams]
        bounds = _bounds_of(np.array([len(ngrams) for ngrams in documents], np.int64))
        return bounds, np.array(rows, self.dtype).reshape(-1, self.max_order)


def _bounds_of(lengths: Array) -> Array:
    """Ranges of these lengths, one after another."""
    stops = lengths.cumsum()
    return np.stack([stops - lengths, stops], axis=1)
