"""Reading and writing whole files."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable
from contextlib import suppress

from . import system
from .values.memory import require

Filename = str | os.PathLike[str]
TEMPORARY_SUFFIX = ".forno-draft"  # packages that are already deployed clean up files by this suffix too


def read_whole(path: Filename) -> bytes:
    with system.open_to_read(path) as file:
        require(os.fstat(file.fileno()).st_size, f"reading {os.fspath(path)}")
        return file.read()


def write_atomically(path: Filename, content: Iterable[bytes | memoryview]) -> None:
    """A write that fails leaves the old file whole. Links, permissions and devices behave as with `open`."""
    name = os.fsdecode(path)
    try:
        if name.endswith((os.sep, "/")) or os.path.isdir(name):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if os.path.exists(name) and not os.path.isfile(name):
            with open(name, "wb") as file:
                file.writelines(content)
        else:
            _overwrite(os.path.realpath(name), content)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, name) from None


def _overwrite(path: str, content: Iterable[bytes | memoryview]) -> None:
    mode = None
    with suppress(FileNotFoundError), open(os.open(path, os.O_WRONLY), "wb") as old:  # refuses a read-only file
        mode = os.fstat(old.fileno()).st_mode & 0o777
    replace_file(path, content, sync=True, mode=0o666 if mode is None else mode, keep_permissions=mode is not None)


def replace_file(
    path: Filename, content: Iterable[bytes | memoryview], *, sync: bool, mode: int, keep_permissions: bool = False
) -> None:
    """Write a temporary file and rename it to `path`, so that a reader sees the old file or the new one, whole.

    With `sync` that holds after a power cut too. The permissions are `mode` less the umask, or else the old file's.
    """
    _remove_abandoned_files(path)
    while True:
        temporary = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}{TEMPORARY_SUFFIX}")
        try:
            with system.create_locked(temporary, mode) as file:
                if not os.path.exists(temporary):  # another save removed it before it was locked
                    continue
                if keep_permissions:
                    with suppress(OSError):  # some file systems have none
                        system.copy_permissions(path, temporary)
                file.writelines(content)
                file.flush()
                if sync:
                    os.fsync(file.fileno())
                return system.rename(temporary, path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(temporary)


def _remove_abandoned_files(path: Filename) -> None:
    """Remove the temporary files that killed saves left beside `path`. A running save holds a lock on its file."""
    with suppress(OSError), os.scandir(os.path.dirname(os.path.realpath(path))) as entries:
        for temporary in (each for each in entries if each.name.endswith(TEMPORARY_SUFFIX)):
            with suppress(OSError):
                system.remove_unless_locked(temporary.path)
