"""The update rules as plain expressions, for the peers that compile their steps."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from workloads import ADADELTA_EPS, ADAM_EPS, BETA1, BETA2, DECAY, MOMENTUM, RHO, Workload

SLOTS = {"sgd": 0, "momentum": 1, "nesterov": 1, "adagrad": 1, "rmsprop": 1, "amsgrad": 3}  # the others keep 2 arrays


def slots(w: Workload) -> int:
    return SLOTS.get(w.update, 2)


def stepped(library: ModuleType, w: Workload, p: Any, g: Any, state: list, t: Any) -> list:
    """The new parameter, then its new state, after step number `t` with gradient `g`."""
    if w.l2 and p.ndim == 2:
        g = g + 2 * w.l2 * p
    match w.update, state:
        case "momentum" | "nesterov", [m]:
            state = [m := MOMENTUM * m + g]
            g = m if w.update == "momentum" else g + MOMENTUM * m
        case "adagrad" | "rmsprop", [v]:
            state = [v := v + g * g if w.update == "adagrad" else RHO * v + (1 - RHO) * g * g]
            g = g / (library.sqrt(v) + ADAM_EPS)
        case "adadelta", [m, v]:
            v = RHO * v + (1 - RHO) * g * g
            g = g * library.sqrt((m + ADADELTA_EPS) / (v + ADADELTA_EPS))
            state = [RHO * m + (1 - RHO) * g * g, v]
        case "adamax", [m, v]:
            state = [m := BETA1 * m + (1 - BETA1) * g, v := library.maximum(BETA2 * v, abs(g))]
            g = m / (1 - BETA1**t) / (v + ADAM_EPS)
        case "adam" | "adamw" | "amsgrad", [m, v, *peak]:
            m, v = BETA1 * m + (1 - BETA1) * g, BETA2 * v + (1 - BETA2) * g * g
            state = [m, v, *(library.maximum(each, v) for each in peak)]
            g = m / (1 - BETA1**t) / (library.sqrt(state[-1] / (1 - BETA2**t)) + ADAM_EPS)
            g = g + DECAY * p if w.update == "adamw" else g
    return [p - w.lr * g, *state]
