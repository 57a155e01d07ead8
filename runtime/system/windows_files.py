"""Files on Windows, where an open file can be renamed only if its opener allowed that, and is hard to replace."""

from __future__ import annotations

import errno
import msvcrt
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from io import BufferedReader, BufferedWriter

from .windows_api import call, handle_from

assert sys.platform == "win32"

READ, WRITE, DELETE = 0x8000_0000, 0x4000_0000, 0x1_0000
SHARE_NOTHING, SHARE_ALL = 0, 0x7
CREATE_NEW, OPEN_EXISTING = 1, 3
DELETE_ON_CLOSE, THE_LINK_ITSELF = 0x0400_0000, 0x0020_0000
PAUSES = [2**power / 1000 for power in range(10)]  # seconds: one in all, enough for a reader or a virus scanner


def open_to_read(path: str | os.PathLike[str]) -> BufferedReader:
    """A file that is being replaced is refused for a moment, in the same way as a folder is for ever."""
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    return open(_patiently(partial(_descriptor, os.fsdecode(path), READ, OPEN_EXISTING)), "rb")


def create_locked(path: str, mode: int) -> BufferedWriter:
    """A new file, which `remove_unless_locked` leaves alone while it is open. It inherits its folder's permissions."""
    return open(_descriptor(path, WRITE, CREATE_NEW), "wb")


def remove_unless_locked(path: str) -> None:
    """Raises OSError if the file is open anywhere."""
    flags = DELETE_ON_CLOSE | THE_LINK_ITSELF
    call("CloseHandle", handle_from("CreateFileW", path, DELETE, SHARE_NOTHING, None, OPEN_EXISTING, flags, None))


def rename(source: str | os.PathLike[str], destination: str | os.PathLike[str]) -> None:
    """As `os.replace`, but it gives those who have `destination` open a second to close it."""
    _patiently(partial(os.replace, source, destination))


def _descriptor(path: str, access: int, creation: int) -> int:
    handle = handle_from("CreateFileW", path, access, SHARE_ALL, None, creation, 0, None, path=path)
    return msvcrt.open_osfhandle(handle.value or 0, os.O_NOINHERIT)


def _patiently[Result](attempt: Callable[[], Result]) -> Result:
    for pause in PAUSES:
        try:
            return attempt()
        except PermissionError:
            time.sleep(pause)
    return attempt()
