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
from ..dsl.pickling import Versioned
from ..dsl.variable import TensorVariable
from .network import Network
from .utils import iter_ngram_pad

__all__ = ["MaxpoolLayer", "PooledNetwork", "PooledVectorizer", "maxpool"]

_TEXT_OPTIONS = (
    "input", "encoding", "decode_error", "strip_accents", "lowercase", "preprocessor", "tokenizer", "stop_words",
    "token_pattern", "analyzer",
)  # fmt: skip


def maxpool(bounds: Any, z: Any) -> TensorVariable:
    """Take the maximum of each column over ranges of rows, such as the n-grams of each document.

    Among equal maxima, the first gets the gradient. The cost grows with the longest range times the number of ranges.

    Parameters
    ----------
    bounds : tensor or array of shape (ranges, 2)
        The start and stop of each range. The stop is excluded.
    z : tensor or array of shape (rows, features)
        The values.

    Returns
    -------
    tensor of shape (ranges, features)
        `z[start:stop].max(axis=0)` for each range, or zeros if the range is empty.

    Examples
    --------
    >>> from forno.estimators.text import maxpool
    >>> maxpool(np.array([[0, 2], [2, 3]]), np.array([[1.0], [5.0], [2.0]])).eval().tolist()
    [[5.0], [2.0]]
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
    """A layer that applies `maxpool`. Its output has the shape (ranges, features).

    Parameters
    ----------
    incomings : list of two Layers or tuples
        The bounds, of shape (ranges, 2), and the values, of shape (rows, features).
    **kwargs
        Passed on to the base class, such as `name`.

    Examples
    --------
    >>> from forno.estimators.text import MaxpoolLayer
    >>> MaxpoolLayer([(4, 2), (None, 16)]).output_shape
    (4, 16)
    """

    def __init__(self, incomings: Iterable[Incoming], **kwargs: Any) -> None:
        super().__init__(incomings, **kwargs)
        if [len(shape) for shape in self.input_shapes] != [2, 2]:
            raise self._misfit(f"it needs two matrices, bounds and scores, but got shapes {self.input_shapes}")

    def get_output_shape_for(self, input_shapes: Any) -> LayerShape:
        return input_shapes[0][0], input_shapes[1][1]

    def get_output_for(self, inputs: Any, **kwargs: Any) -> TensorVariable:
        """Build the layer's output.

        Parameters
        ----------
        inputs : list of two tensors
            The bounds and the values.
        **kwargs
            Ignored.

        Returns
        -------
        tensor of shape (ranges, features)
            The maximum of each range.
        """
        return maxpool(*inputs)


class PooledNetwork(Network):
    """A `Network` for samples that each consist of a varying number of rows, such as the n-grams of a document.

    X is the pair (bounds, features) that `PooledVectorizer` returns, in which sample i is `features[bounds[i,
    0]:bounds[i, 1]]`. `create_layers` returns an input layer for each of the two, and usually reduces each sample's
    rows with a `MaxpoolLayer`. A subclass also takes the parameters of its mixins.

    Parameters
    ----------
    random_state : int or RandomState, optional
        The seed of the initial weights, the dropout masks and the shuffling. By default they follow `forno.seed`.
    batch_size : int, default 128
        The number of samples (not rows of features) in each step.
    n_epochs : int or None, default 5
        The number of passes over the data in `fit`. With None, training goes on until a callback stops it.
    epoch_callback : callable, optional
        Called after each epoch, as in `Network`.
    batch_callback : callable, optional
        Called after each step, as in `Network`.

    Examples
    --------
    >>> from forno.estimators import ADAM, CategoricalCrossentropy
    >>> from forno.estimators.text import MaxpoolLayer, PooledNetwork
    >>> class Classifier(PooledNetwork, ADAM, CategoricalCrossentropy):
    ...     def create_layers(self, X_dim, y_dim, random_state):
    ...         bounds = layers.InputLayer((None, 2), T.lmatrix())
    ...         features = layers.InputLayer((None, X_dim[1]))
    ...         pooled = MaxpoolLayer([bounds, features])
    ...         return [bounds, features], layers.DenseLayer(pooled, y_dim, nonlinearity=nonlinearities.softmax)
    >>> X = np.array([[0, 2], [2, 3]]), np.array([[-1.0], [1.0], [-1.0]])
    >>> Classifier(learning_rate=0.1, n_epochs=50, random_state=0).fit(X, ["yes", "no"]).predict(X).tolist()
    ['yes', 'no']
    """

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
        indices = np.arange((stops - starts).sum()) + (starts - bounds[:, 0]).repeat(stops - starts)
        return bounds, X[1][indices]


class PooledVectorizer(Versioned, BaseEstimator):  # type: ignore[misc]
    r"""Turn documents into n-grams of word ids, as the input of a `PooledNetwork`.

    Each n-gram is a row of `max_order` ids. Each position in the row has one extra id, which stands for an unknown word
    or for the padding of a shorter n-gram. The options from `input` to `analyzer` go to scikit-learn's
    `CountVectorizer`, which splits the text into words.

    Parameters
    ----------
    max_order : int
        The number of words in the longest n-gram.
    min_order : int, optional
        The number of words in the shortest n-gram. The default is `max_order`.
    input : {"content", "file", "filename"}, default "content"
        Whether each document is text, an open file, or a path.
    encoding : str, default "utf-8"
        The encoding of documents that are bytes or files.
    decode_error : {"strict", "ignore", "replace"}, default "strict"
        How to treat bytes that are invalid in that encoding.
    strip_accents : {"ascii", "unicode"} or callable, optional
        How to remove accents. By default they are kept.
    lowercase : bool, default True
        Whether to convert the text to lower case.
    preprocessor : callable, optional
        A function from text to text, which replaces the handling of accents and case.
    tokenizer : callable, optional
        A function from text to a list of words, which replaces `token_pattern`.
    stop_words : "english" or list of str, optional
        Words to drop before the n-grams are formed.
    token_pattern : str, default r"(?u)\b\w\w+\b"
        A regular expression that matches one word. The default skips words of one character.
    analyzer : {"word", "char", "char_wb"} or callable, default "word"
        Whether the items are words or characters, or a function from a document to its items.
    sent_start : str, optional
        A marker that fills the positions before each document's first word.
    sent_end : str, optional
        A marker that follows each document's last word.
    vocabulary : mapping from str to int, or iterable of str, optional
        A fixed vocabulary. A mapping's ids must be 0, 1, 2 and so on. By default every word of the training documents'
        n-grams gets an id.
    dtype : dtype, default np.int64
        The type of the ids.

    Attributes
    ----------
    vocabulary_ : dict from str to int
        The id of each word, including the `max_order` extra ids.

    Examples
    --------
    >>> from forno.estimators.text import PooledVectorizer
    >>> bounds, ngrams = PooledVectorizer(max_order=2).fit_transform(["one two three", "two three"])
    >>> bounds.tolist(), ngrams.tolist()
    ([[0, 2], [2, 3]], [[2, 3], [3, 4], [3, 4]])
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
        """Learn the vocabulary.

        Parameters
        ----------
        raw_documents : iterable
            The documents, in the form that `input` names.
        y : None, optional
            Ignored. Pipelines pass it.

        Returns
        -------
        self
            This estimator.
        """
        self.fit_transform(raw_documents)
        return self

    def fit_transform(self, raw_documents: Iterable[Any], y: Any = None) -> tuple[Array, Array]:
        """Learn the vocabulary and encode the documents, reading them only once.

        Parameters
        ----------
        raw_documents : iterable
            The documents, in the form that `input` names.
        y : None, optional
            Ignored. Pipelines pass it.

        Returns
        -------
        bounds : ndarray of shape (n_documents, 2)
            The start and stop of each document's rows in `ngrams`.
        ngrams : ndarray of shape (n_ngrams, max_order)
            The word ids of all the documents' n-grams.
        """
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
        """Encode documents with the fitted vocabulary.

        Parameters
        ----------
        raw_documents : iterable
            The documents, in the form that `input` names.

        Returns
        -------
        bounds : ndarray of shape (n_documents, 2)
            The start and stop of each document's rows in `ngrams`.
        ngrams : ndarray of shape (n_ngrams, max_order)
            The word ids of all the documents' n-grams.
        """
        check_is_fitted(self)
        return self._numbered(list(self._ngrams(raw_documents)))

    def get_feature_names(self) -> list[str]:
        """List the vocabulary.

        Returns
        -------
        list of str
            The word of each id, in the order of the ids.
        """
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
        rows = [list(map(ids.get, ngram, blanks, strict=False)) for ngrams in documents for ngram in ngrams]
        bounds = _bounds_of(np.array([len(ngrams) for ngrams in documents], np.int64))
        return bounds, np.array(rows, self.dtype).reshape(-1, self.max_order)


def _bounds_of(lengths: Array) -> Array:
    """Ranges of these lengths, one after another."""
    stops = lengths.cumsum()
    return np.stack([stops - lengths, stops], axis=1)
