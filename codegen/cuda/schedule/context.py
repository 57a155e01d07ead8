"""What every schedule of one program is chosen for."""

from __future__ import annotations

from typing import NamedTuple

from ....runtime.cuda.card import Card
from .layouts import Layouts


class ScheduleContext(NamedTuple):
    """`precision` is that of float32 matmuls."""

    layouts: Layouts
    card: Card
    precision: str
