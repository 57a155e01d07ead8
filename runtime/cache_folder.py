"""Where forno caches its results, and the check that no other user can write there."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from .system import PRIVACY_ADVICE, others_can_write


def folder() -> Path:
    """`FORNO_CACHE_DIR`, else forno's place in the user's cache folder."""
    if asked := os.environ.get("FORNO_CACHE_DIR"):
        return Path(os.path.expanduser(asked))
    usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA", "")}.get(sys.platform, "~/.cache")
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual))
    if not base.is_absolute():
        raise FileNotFoundError("this user has no cache folder")
    return base / "forno"


def require_private(*folders: Path) -> None:
    for each in folders:
        if others_can_write(each):
            raise PermissionError(f"other users can write to {each}. {PRIVACY_ADVICE}, or set FORNO_CACHE_DIR")
