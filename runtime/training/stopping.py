"""Early stopping."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from .history import VALIDATION

LOWER_IS_BETTER = {
    "bce", "cer", "cost", "crossentropy", "err", "error", "errors", "logloss", "loss", "losses", "mae", "mape", "mse",
    "msle", "nll", "perplexity", "ppl", "rmse", "wer", "xent",
}  # fmt: skip
HIGHER_IS_BETTER = {
    "acc", "accuracy", "auc", "auprc", "auroc", "bleu", "f1", "iou", "mcc", "miou", "precision", "psnr", "r2", "recall",
    "sensitivity", "specificity", "ssim",
}  # fmt: skip
# Words that keep the direction of those above. Any other word might reverse it, as "neg" or "drop" does.
NEUTRAL = re.compile(
    r"(top)?\d*|abs|absolute|average|avg|balanced|binary|categorical|class|classification|dev|eval|hinge|huber|log|macro"
    r"|mean|micro|pr|rate|reconstruction|roc|root|score|squared|test|total|train|training|val|valid|validation|weighted"
)


def is_maximized(name: str) -> bool:
    """Whether higher values of the output with this name are better. A name that leaves any doubt is refused."""
    words = re.split(r"(?<=[a-z0-9])[ _@-](?=[a-z0-9])", re.sub(r"cross[ _-]entropy", "crossentropy", name.lower()))
    significant = {word for word in words if not NEUTRAL.fullmatch(word)}
    if significant and not words[0].isdigit():  # as in "1-accuracy"
        if significant <= HIGHER_IS_BETTER:
            return True
        if significant <= LOWER_IS_BETTER:
            return False
    raise ValueError(
        f"fit cannot tell from its name whether {name!r} should rise or fall. "
        "Pass maximize=True if higher values are better, or maximize=False if lower ones are"
    )


class EarlyStopping:
    """Monitors the output `name`: of the validation function if there is one, and otherwise of the training one."""

    def __init__(
        self, name: str, labels: Sequence[str], patience: int, min_delta: float, maximize: bool | None
    ) -> None:
        prefix = VALIDATION if any(label.startswith(VALIDATION) for label in labels) else ""
        names = {
            label.removeprefix(prefix): position for position, label in enumerate(labels) if label.startswith(prefix)
        }
        if name not in names:
            raise ValueError(
                f"fit cannot stop early on {name!r}: the {prefix or 'training '}function's outputs are {list(names)}. "
                "Name them with a dict, as in function([x, y], {'loss': loss})"
            )
        if labels.count(prefix + name) > 1:
            raise ValueError(f"fit cannot stop early on {name!r}, since several outputs have that name")
        if not min_delta >= 0:
            raise ValueError(f"fit's min_delta must be at least 0, not {min_delta}")
        self._position, self._patience, self._min_delta = names[name], patience, min_delta
        self.maximize = is_maximized(name) if maximize is None else bool(maximize)
        self._sign, self._best, self._waited = -1 if self.maximize else 1, math.inf, 0

    @property
    def exhausted(self) -> bool:
        return self._waited >= self._patience

    def improves(self, metrics: Sequence[float]) -> bool:
        """Record an epoch's metrics, and say whether they are the best so far. NaN never is."""
        score = self._sign * metrics[self._position]
        better = score < self._best - self._min_delta
        self._best, self._waited = (score, 0) if better else (self._best, self._waited + 1)
        return better
