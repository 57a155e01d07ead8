"""Tells the user's own files, which are translated, from those of Python, of forno and of installed libraries.

Only a file's location counts, so the answer does not depend on how the file was found.
"""

from __future__ import annotations

import json
import os
import re
import sysconfig
from functools import cache
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path

from .. import PY2_SCRIPT

_FORNO = ("forno", "forno.codegen", "forno.dsl", "forno.runtime")  # a checkout keeps them side by side


def is_own(path: str) -> bool:
    """Whether the file at `path`, which may lead into a zip file, is the user's."""
    file = Path(os.path.realpath(path))
    own_files, library_folders = _known_locations()
    if file in own_files:
        return True
    if {"site-packages", "dist-packages"} & set(file.parts) or library_folders & set(file.parents):
        return False
    return not any(file in _installed_in(folder) for folder in file.parents)


@cache
def _known_locations() -> tuple[set[Path], set[Path]]:
    """The files of projects that the user installed from a folder, and folders in which nothing else is the user's."""
    folders = [sysconfig.get_path(name) for name in ("stdlib", "scripts")]
    folders += [os.path.dirname(spec.origin) for name in _FORNO if (spec := find_spec(name)) and spec.origin]
    script = Path(os.environ[PY2_SCRIPT])
    files = {script}
    for each in distributions():
        origin = json.loads(each.read_text("direct_url.json") or "{}")
        if "dir_info" not in origin:
            continue
        is_editable = origin["dir_info"].get("editable")
        needs_python_3 = re.search(r"(>=?|~=|==)\s*3", "".join(each.metadata.get_all("Requires-Python", "")))
        if not is_editable and not needs_python_3:
            files |= _files(each)
        elif is_editable and needs_python_3:
            checkout = os.path.realpath(Path.from_uri(origin["url"]))  # only here, as others name a build machine's
            if not script.is_relative_to(checkout):
                folders.append(checkout)
    return files, {Path(os.path.realpath(folder)) for folder in folders}


@cache
def _installed_in(folder: Path) -> set[Path]:
    """The files that an installer put in `folder`, as `pip install --target` does."""
    return {file for each in distributions(path=[str(folder)]) if each.read_text("RECORD") for file in _files(each)}


def _files(distribution: Distribution) -> set[Path]:
    return {Path(os.path.realpath(str(file.locate()))) for file in distribution.files or ()}
