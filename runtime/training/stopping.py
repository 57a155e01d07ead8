"""Early stopping."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .history import VALIDATION


class Watch:
    """Follows the output `name`: of the validation function if there is one, and otherwise of the training one."""

    def __init__(self, name: str, labels: Sequence[str], patience: int, min_delta: float, maximize: bool) -> None:
        prefix = VALIDATION if any(label.startswith(VALIDATION) for label in labels) else ""
        names = {label.removeprefix(prefix): place for place, label in enumerate(labels) if label.startswith(prefix)}
        if name not in names:
            raise ValueError(
                f"fit cannot stop early on {name!r}: the {prefix or 'training '}function's outputs are {list(names)}. "
                "Name them with a dict, as in function([x, y], {'loss': loss})"
            )
        if not min_delta >= 0:
            raise ValueError(f"fit's min_delta must be at least 0, not {min_delta}")
        self._place, self._patience, self._min_delta = names[name], patience, min_delta
        self._sign, self._best, self._waited = -1 if maximize else 1, math.inf, 0

    @property
    def exhausted(self) -> bool:
        return self._waited >= self._patience

    def improves(self, figures: Sequence[float]) -> bool:
        """Note an epoch's figures, and say whether they are the best so far. NaN never is."""
        score = self._sign * figures[self._place]
        better = score < self._best - self._min_delta
        self._best, self._waited = (score, 0) if better else (self._best, self._waited + 1)
        return better
