"""The disk cache. Each entry is one checksummed file that is renamed into place, so processes need no lock.

A cache that cannot be read or written only costs time. Entries are run as machine code, so a folder or an entry that
another user could write is never used.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ..runtime.cache_folder import folder, require_private
from ..runtime.files import replace_file
from ..runtime.system import open_to_read, others_can_write

SUFFIX = ".forno"  # only entries and their temporary files are deleted, in case the folder holds the user's files too
FOLDER_BYTES = 2 << 20  # each of 256 folders is trimmed by itself, so a store never lists the whole cache
BLOCK_BYTES = 4096  # the least that a file takes on disk
CHECKSUM_BYTES = 32  # SHA-256

Miss = tuple[str, str | None]  # a key, and what was wrong with its entry if there was one

_misses: ContextVar[list[Miss]] = ContextVar("misses")


def key(*parts: str | bytes) -> str:
    """A hex digest of `parts`, of forno's sources and of the versions of the libraries that affect machine code."""
    return _digest([_toolchain(), *parts]).hex()


def lasting_key(*parts: str | bytes) -> str:
    """A hex digest of `parts` alone, which stays the same across versions. It is not for machine code."""
    return _digest(parts).hex()


@contextmanager
def watching() -> Iterator[list[Miss]]:
    """Record the loads that miss inside the `with` block, in order."""
    token = _misses.set([])
    try:
        yield _misses.get()
    finally:
        _misses.reset(token)


def load(key: str) -> bytes | None:
    """What was stored under `key`, or None if that is absent or damaged."""
    try:
        path = _path(key)
        with open_to_read(path) as file:
            require_private(path.parent.parent, path.parent)
            if others_can_write(file.fileno()):  # the open file, which can no longer be swapped
                raise PermissionError(f"other users can write {path}")
            content = file.read()
    except OSError as error:
        _misses.get([]).append((key, None if isinstance(error, FileNotFoundError) else f"it cannot be read: {error}"))
        return None
    data = content[CHECKSUM_BYTES:]
    if content[:CHECKSUM_BYTES] != _digest([key, data]):
        _misses.get([]).append((key, "its entry in the cache was damaged"))
        return None
    with suppress(OSError):
        os.utime(path)
    return data


def store(key: str, data: bytes) -> OSError | None:
    """Keep `data` under `key`, and drop entries that have long been unused. Returns the error if that fails."""
    try:
        path = _path(key)
        for level in (path.parent.parent, path.parent):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
            require_private(level)
        # The checksum finds an entry that a power cut has damaged, so it need not wait for the disk.
        replace_file(path, [_digest([key, data]), data], sync=False, mode=0o644)
    except OSError as error:
        return error
    with suppress(OSError):  # another process may be trimming too
        _trim(path)
    return None


def _path(key: str) -> Path:
    return folder() / key[:2] / (key + SUFFIX)


def _trim(newest: Path) -> None:
    """Delete the least recently used entries beside `newest` until their folder is within its size."""
    others = [(path.stat(), path) for path in newest.parent.glob("*" + SUFFIX) if path != newest]
    total = newest.stat().st_size
    for status, path in sorted(others, key=lambda entry: -entry[0].st_mtime):
        total += max(status.st_size, BLOCK_BYTES)
        if total > FOLDER_BYTES:
            path.unlink(missing_ok=True)


def _digest(parts: Iterable[str | bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.digest()


@cache
def _toolchain() -> bytes:
    """A digest of all the code that affects machine code. Libraries are found, not imported: Numba is slow to load."""
    root = __name__.partition(".")[0]
    files = [path for name in ("codegen", "dsl", "runtime") for path in sorted(_sources(_home(f"{root}.{name}")))]
    files += [f"{_home('numba')}/_version.py", f"{_home('llvmlite')}/_version.py", f"{_home('numpy')}/version.py"]
    return _digest([sys.version, *map(_content, files)])


def _sources(package: str | Path) -> Iterator[str]:
    """Every start reads them all, and `Path.rglob` takes longer than the reading."""
    with os.scandir(package) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                yield entry.path
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)


def _content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _home(package: str) -> Path:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"forno needs {package} to compile", name=package)
    return Path(spec.origin).parent
