"""Where in the user's program a node was made."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

_PACKAGE = __name__.partition(".")[0]


class Origin(NamedTuple):
    """A line of the user's program, and the layer (such as "layer 'hidden'") that it made, if any."""

    file: str
    line: int  # 0 for a file that has no lines
    layer: str | None = None

    def __str__(self) -> str:
        location = os.path.basename(self.file) + (f":{self.line}" if self.line else "")
        return f"{location}: {self.layer}" if self.layer else location


_attributed: ContextVar[Origin | None] = ContextVar("origin", default=None)


def is_users(frame: FrameType) -> bool:
    """Whether a frame runs code from outside forno."""
    return bool(frame.f_globals.get("__name__", "").partition(".")[0] != _PACKAGE)


def current_origin() -> Origin:
    """The origin set by `attributed_to`, or else the innermost caller outside forno."""
    if (origin := _attributed.get()) is not None:
        return origin
    frame = sys._getframe(1)
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno)


@contextmanager
def attributed_to(origin: Origin) -> Iterator[None]:
    """Give `origin` to the nodes made inside, as a layer does for its output and `grad` for a node's gradient."""
    token = _attributed.set(origin)
    try:
        yield
    finally:
        _attributed.reset(token)


def demanding(rule: str) -> AbstractContextManager[None]:
    """Make any error message about the nodes made inside begin with `rule`, in the user's words."""
    origin = current_origin()
    return attributed_to(origin._replace(layer=f"{origin.layer}: {rule}" if origin.layer else rule))


def located(message: str) -> str:
    """An error message that begins with the user's line."""
    return f"{current_origin()}: {message}"
