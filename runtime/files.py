"""Reading and writing whole files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from .memory import require

Filename = str | os.PathLike[str]


def read_whole(path: Filename) -> bytes:
    with open(path, "rb") as file:
        require(os.fstat(file.fileno()).st_size, f"reading {os.fspath(path)}")
        return file.read()


def write_atomically(path: Filename, content: Iterable[bytes | memoryview]) -> None:
    """A write that fails leaves the old file whole. Links, permissions and devices count as they do for `open`."""
    name = os.fsdecode(path)
    try:
        if name.endswith(os.sep) or (os.path.exists(name) and not os.path.isfile(name)):
            with open(name, "wb") as file:
                file.writelines(content)
        else:
            _replace(os.path.realpath(name), content)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, name) from None


def _replace(path: str, content: Iterable[bytes | memoryview]) -> None:
    draft, mode = f"{path}.{os.urandom(4).hex()}.draft", None
    with suppress(FileNotFoundError), open(os.open(path, os.O_WRONLY), "wb") as old:  # refuses a read-only file
        mode = os.fstat(old.fileno()).st_mode & 0o777
    try:
        with open(draft, "xb") as file:
            if mode is not None:
                with suppress(OSError):  # some file systems have no permissions
                    os.chmod(draft, mode)
            file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.remove(draft)


def remove_drafts(path: Filename) -> None:
    """Those that a process was writing when it was killed."""
    import glob  # here, so that a package that only predicts starts sooner

    for draft in glob.glob(f"{glob.escape(os.path.realpath(path))}.{'[0-9a-f]' * 8}.draft"):
        os.remove(draft)
