"""Reading and writing whole files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from .values.memory import require

Filename = str | os.PathLike[str]
TEMPORARY_SUFFIX = ".forno-draft"  # packages that are already deployed clean up files by this suffix too


def read_whole(path: Filename) -> bytes:
    with open(path, "rb") as file:
        require(os.fstat(file.fileno()).st_size, f"reading {os.fspath(path)}")
        return file.read()


def write_atomically(path: Filename, content: Iterable[bytes | memoryview]) -> None:
    """A write that fails leaves the old file whole. Links, permissions and devices behave as with `open`."""
    name = os.fsdecode(path)
    try:
        if name.endswith(os.sep) or (os.path.exists(name) and not os.path.isfile(name)):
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
    replace_file(path, content, sync=True, mode=0o666 if mode is None else mode, umask=mode is None)


def replace_file(
    path: Filename, content: Iterable[bytes | memoryview], *, sync: bool, mode: int, umask: bool = True
) -> None:
    """Write a temporary file and rename it to `path`, so that a reader sees the old file or the new one, whole.

    With `sync` that holds after a power cut too. The file's permissions are `mode`, less the umask if `umask` is true.
    """
    import fcntl  # here, so that a package that only predicts starts sooner

    _remove_abandoned_files(path)
    while True:
        temporary = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}{TEMPORARY_SUFFIX}")
        try:
            with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
                with suppress(OSError):  # some file systems have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
                if not os.path.exists(temporary):  # another save removed it before it was locked
                    continue
                if not umask:
                    with suppress(OSError):  # some have no permissions either
                        os.chmod(temporary, mode)
                file.writelines(content)
                file.flush()
                if sync:
                    os.fsync(file.fileno())
                return os.replace(temporary, path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(temporary)


def _remove_abandoned_files(path: Filename) -> None:
    """Remove the temporary files that killed saves left beside `path`. A running save holds a lock on its file."""
    import fcntl

    with suppress(OSError), os.scandir(os.path.dirname(os.path.realpath(path))) as entries:
        for temporary in (each for each in entries if each.name.endswith(TEMPORARY_SUFFIX)):
            with suppress(OSError), open(os.open(temporary, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "wb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.remove(temporary)
