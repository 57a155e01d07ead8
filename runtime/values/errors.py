"""The errors that a mistaken model raises."""


class ShapeError(ValueError):
    """Extents that do not fit together."""


class MissingInputError(ValueError):
    """A result depends on a variable that has no value."""


class UnusedInputError(ValueError):
    """An input on which no result depends."""


class DisconnectedInputError(ValueError):
    """A gradient was asked for a variable on which the cost does not depend."""
