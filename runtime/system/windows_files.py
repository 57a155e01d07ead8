"""Files on Windows, where an open file can be renamed only if its opener allowed that, and is hard to replace."""

from __future__ import annotations

import errno
import msvcrt
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader, BufferedWriter

from .windows_api import call, function, handle_from

assert sys.platform == "win32"

READ, WRITE, DELETE = 0x8000_0000, 0x4000_0000, 0x1_0000
SHARE_NOTHING, SHARE_ALL = 0, 0x7
CREATE_NEW, OPEN_EXISTING = 1, 3
DELETE_ON_CLOSE, THE_LINK_ITSELF = 0x0400_0000, 0x0020_0000
STILL_WAITING, MILLISECONDS_BETWEEN_CHECKS = 0x102, 50  # for Ctrl-C
RETRIES, PAUSE = 200, 0.005  # a second in all, which is enough for a reader or a virus scanner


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


@contextmanager
def locked_folder(path: os.PathLike[str]) -> Iterator[None]:
    """Keeps waiting whoever else in this login asks for this lock. A process that is killed loses it."""
    name = f"forno-{zlib.crc32(os.fsencode(os.path.normcase(os.path.realpath(path))))}"
    mutex = handle_from("CreateMutexW", None, False, name)
    try:
        while function("WaitForSingleObject")(mutex, MILLISECONDS_BETWEEN_CHECKS) == STILL_WAITING:
            pass
        yield
    finally:
        function("ReleaseMutex")(mutex)  # it fails, harmlessly, if Ctrl-C ended the wait
        call("CloseHandle", mutex)


def _descriptor(path: str, access: int, creation: int) -> int:
    handle = handle_from("CreateFileW", path, access, SHARE_ALL, None, creation, 0, None, path=path)
    return msvcrt.open_osfhandle(handle.value or 0, os.O_NOINHERIT)


def _patiently[Result](attempt: Callable[[], Result]) -> Result:
    for _ in range(RETRIES):
        try:
            return attempt()
        except PermissionError:
            time.sleep(PAUSE)
    return attempt()
