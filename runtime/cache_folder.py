"""Where forno caches its results, and the check that no other user can write there."""

from __future__ import annotations

import os
import stat
import sys
from functools import cache
from pathlib import Path


def folder() -> Path:
    """`FORNO_CACHE_DIR`, else forno's place in the user's cache folder."""
    if asked := os.environ.get("FORNO_CACHE_DIR"):
        return Path(os.path.expanduser(asked))
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual))
    if not base.is_absolute():
        raise FileNotFoundError("this user has no cache folder")
    return base / "forno"


def require_private(*folders: Path) -> None:
    for each in folders:
        if others_can_write(each.stat()):
            raise PermissionError(f"other users can write to {each}. Use `chmod go-w`, or set FORNO_CACHE_DIR")


def others_can_write(status: os.stat_result) -> bool:
    if status.st_uid not in (os.geteuid(), 0) or status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _is_own_group(status.st_gid)


@cache
def _is_own_group(number: int) -> bool:
    """Whether the group is this user's alone. Many systems make one, and let it write every new folder."""
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    is_named_alike = (group.gr_gid, group.gr_name) == (user.pw_gid, user.pw_name)
    return is_named_alike and number != 0 and set(group.gr_mem) <= {user.pw_name}  # containers put users in group 0
