"""The rule for each ONNX op, by domain and name. An op with no rule is expanded into ONNX's own function body."""

from __future__ import annotations

from ..context import Rule
from . import (
    control,
    convolution,
    elementwise,
    indexing,
    ml,
    normalization,
    pooling,
    products,
    quantization,
    random,
    recurrent,
    reductions,
    resampling,
    sequences,
    shaping,
    signals,
)

SUBJECTS = {
    "Elementwise": elementwise.RULES,
    "Shapes": shaping.RULES,
    "Indexing": indexing.RULES,
    "Reductions and order": reductions.RULES,
    "Products": products.RULES,
    "Convolution": convolution.RULES,
    "Pooling": pooling.RULES,
    "Normalisation": normalization.RULES,
    "Resampling": resampling.RULES,
    "Signals": signals.RULES,
    "Recurrent": recurrent.RULES,
    "Control flow": control.RULES,
    "Sequences": sequences.RULES,
    "Random": random.RULES,
    "Quantisation": quantization.RULES,
}

RULES: dict[tuple[str, str], Rule] = {("", op): rule for rules in SUBJECTS.values() for op, rule in rules.items()}
RULES |= {("ai.onnx.ml", op): rule for op, rule in ml.RULES.items()}
