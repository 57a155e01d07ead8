"""How the importer refuses what it cannot translate."""

from __future__ import annotations

from collections.abc import Iterable


class Unsupported(NotImplementedError):
    """An op, dtype or attribute that cannot be imported.

    `needed_inputs` names the model's inputs that would have to be constants for the import to go further.
    """

    def __init__(self, reason: str, needed_inputs: Iterable[str] = ()) -> None:
        super().__init__(reason)
        self.needed_inputs = frozenset(needed_inputs)
