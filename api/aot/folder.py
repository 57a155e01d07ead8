"""Puts a build's files into its folder: all of them or none, and never at the cost of a file that a user put there."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .manifest import MANIFEST, WEIGHTS


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def is_bytecode(name: str) -> bool:
    """Python may write such a file again, so it is nobody's."""
    return Path(name).parent.name == "__pycache__"


class Folder:
    """A package's folder, which need not exist yet, and what the last build left in it."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"{path} is a file, but a package needs a folder")
        self.path = path
        self._written: dict[str, str] = {}
        self._trained = False
        with suppress(OSError, ValueError, KeyError, TypeError):
            manifest = json.loads((path / MANIFEST).read_bytes())
            self._written, self._trained = dict(manifest["files"]), manifest["trained"]
        if not self._written:
            for name in ("__init__.py", MANIFEST):
                if os.path.lexists(path / name):
                    raise FileExistsError(f"{path} holds a {name} that no build wrote; choose another folder")

    def is_users(self, name: str) -> bool:
        """Whether something is there under this name that the last build did not write."""
        file = self.path / name
        if name == MANIFEST or is_bytecode(name) or not os.path.lexists(file):
            return False
        return file.is_symlink() or not file.is_file() or digest(file.read_bytes()) != self._written.get(name)

    def install(self, files: Mapping[str, bytes], trained: bool) -> dict[str, str]:
        """Replace the last build with `files`. Returns the new names of the files that it had to move aside."""
        present = [name for name in files if os.path.lexists(self.path / name)]
        precious = [name for name in present if self.is_users(name)]
        if self._trained and not trained and WEIGHTS in present and WEIGHTS not in precious:
            precious.append(WEIGHTS)
        kept = {name: self._spare_name(name) for name in precious}
        stale = [name for name in self._written if name not in files and self._is_inside(name)]
        stale = [name for name in stale if (self.path / name).is_file() and not self.is_users(name)]

        existed = self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        work = Path(tempfile.mkdtemp(prefix=".forno-", dir=self.path))
        try:
            moves = []
            for number, name in enumerate([*present, *stale]):
                moves.append((self.path / name, self.path / kept[name] if name in kept else work / f"old{number}"))
            for number, (name, content) in enumerate(files.items()):
                (work / f"new{number}").write_bytes(content)
                moves.append((work / f"new{number}", self.path / name))
            _move_all(moves)
        except BaseException:
            shutil.rmtree(work if existed else self.path, ignore_errors=True)
            raise
        shutil.rmtree(work, ignore_errors=True)
        for name in stale:
            with suppress(OSError):
                (self.path / name).parent.rmdir()  # only if that left it empty
        return kept

    def _is_inside(self, name: str) -> bool:
        return (self.path / name).resolve().is_relative_to(self.path.resolve())

    def _spare_name(self, name: str) -> str:
        stem, suffix = os.path.splitext(name)
        candidates = (f"{stem}.kept{number}{suffix}" for number in itertools.count(1))
        return next(each for each in candidates if not os.path.lexists(self.path / each))


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Files are renamed and never written over, so a process that has loaded the old library keeps it."""
    begun = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                target.rename(source)
        raise
