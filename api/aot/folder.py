"""Puts a build's files into its folder, so that the package is whole at every moment and no weights are lost.

The new package is first written into a hidden folder. One rename then commits it: `__init__.py` gives way to a stub
that imports the hidden package. The files are renamed into place one by one, the real `__init__.py` last. If the build
is killed before the commit, the next one discards its work; if after, the next one finishes it.
"""

from __future__ import annotations

import itertools
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..runtime.package.manifest import digest
from ..runtime.package.reading import MANIFEST, WEIGHTS
from ..runtime.system import locked_folder, rename

INIT, WORK = "__init__.py", ".forno-build"
STUB = f'''\
"""A build is moving its files into this folder, or was killed as it did. The next build will finish that."""

__path__[0] += "/{WORK}/whole"
with open(__path__[0] + "/{INIT}", "rb") as _file:
    exec(_file.read())
'''.encode()


def is_bytecode(name: str) -> bool:
    """Python may write such a file again, so it belongs neither to the build nor to the user."""
    return Path(name).parent.name == "__pycache__"


class Folder:
    """A package's folder, which need not exist yet, and what the last build left in it."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"{path} is a file, but a package needs a folder")
        self.path, self._work = path, path / WORK
        self.kept: dict[str, str] = {}  # the new names of the files that were moved aside
        self._written: dict[str, str] = {}
        if path.exists():
            with locked_folder(self.path):
                self._finish_or_discard()
        if not self._written:
            for name in (INIT, MANIFEST):
                if os.path.lexists(path / name):
                    raise FileExistsError(f"{path} holds a {name} that no build wrote; choose another folder")

    def is_users(self, name: str) -> bool:
        """Whether something is there under this name that the last build did not write."""
        file = self.path / name
        if name == MANIFEST or is_bytecode(name) or not os.path.lexists(file):
            return False
        return file.is_symlink() or not file.is_file() or digest(file.read_bytes()) != self._written.get(name)

    def install(self, files: Mapping[str, bytes], weights: bytes) -> None:
        """Replace the last build with `files`. `weights` are their weights, even if that file stays as it is."""
        existed = self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        with locked_folder(self.path):
            self._finish_or_discard()
            try:
                _write_all(self._work / "whole", {**files, WEIGHTS: weights})
                _write_all(self._work, {"stub": STUB} | {f"parts/{name}": content for name, content in files.items()})
                for name in files:  # now, since a failure after the commit could not be undone
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                if self.is_users(INIT):
                    self._keep(INIT)
                rename(self._work / "stub", self.path / INIT)
                self._finish_or_discard()
            except BaseException:
                self._finish_or_discard()
                if not existed and not self._written:
                    shutil.rmtree(self.path, ignore_errors=True)
                raise

    def _finish_or_discard(self) -> None:
        """Finish a build that was committed, or discard one that was not."""
        self._written = _written_in(self.path)
        if (self._work / "parts" / INIT).exists() and not (self._work / "stub").exists() and self._has_stub():
            self._move_in()
        shutil.rmtree(self._work, ignore_errors=True)

    def _has_stub(self) -> bool:
        return (self.path / INIT).is_file() and (self.path / INIT).read_bytes() == STUB

    def _move_in(self) -> None:
        """Files are renamed and never written over, so a process that has loaded the old library keeps it."""
        new = _written_in(self._work / "whole")
        for name in self._written.keys() - new.keys() - {WEIGHTS}:
            file = self.path / name
            if file.resolve().is_relative_to(self.path.resolve()) and not self.is_users(name):
                file.unlink(missing_ok=True)
                with suppress(OSError):
                    file.parent.rmdir()  # only if that left it empty
        for name in [*sorted(new.keys() - {INIT}), MANIFEST, INIT]:
            part, file = self._work / "parts" / name, self.path / name
            if part.exists():
                must_keep = os.path.lexists(file) if name == WEIGHTS else name != INIT and self.is_users(name)
                if must_keep and not _are_alike(part, file):
                    self._keep(name)
                file.parent.mkdir(parents=True, exist_ok=True)
                self._put(part, file)
        self._written = new

    def _put(self, part: Path, file: Path) -> None:
        try:
            rename(part, file)
        except PermissionError:  # Windows can move a loaded library, but not replace it. A later build deletes it.
            os.replace(file, self._work / f"loaded-{os.urandom(8).hex()}")
            os.replace(part, file)

    def _keep(self, name: str) -> None:
        """Give what is there a name such as weights.kept1.safetensors. A file is copied, so it is never missing."""
        file, (stem, suffix) = self.path / name, os.path.splitext(name)
        names = (self.path / f"{stem}.kept{number}{suffix}" for number in itertools.count(1))
        spare = next(each for each in names if not os.path.lexists(each) or _are_alike(each, file))
        if file.is_symlink() or not file.is_file():
            os.replace(file, spare)
        elif not spare.exists():
            _write_all(self._work, {"copy": file.read_bytes()}, durable="copy")
            shutil.copystat(file, self._work / "copy")
            os.replace(self._work / "copy", spare)
        self.kept[name] = spare.relative_to(self.path).as_posix()


def _written_in(folder: Path) -> dict[str, str]:
    """The digest of each file that a build wrote there."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return dict(json.loads((folder / MANIFEST).read_bytes())["files"])
    return {}


def _write_all(folder: Path, files: Mapping[str, bytes], durable: str = WEIGHTS) -> None:
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with open(path, "wb") as file:
            file.write(content)
            if path.name == durable:  # the rest can be built again after a power cut
                file.flush()
                os.fsync(file.fileno())


def _are_alike(first: Path, second: Path) -> bool:
    """Whether they are plain files with the same content."""
    plain = all(each.is_file() and not each.is_symlink() for each in (first, second))
    return plain and first.read_bytes() == second.read_bytes()
