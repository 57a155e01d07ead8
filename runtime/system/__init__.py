"""All that the runtime asks of the operating system. Each name has one form for each system.

The native driver's threads and clock are in `codegen/cpu/driver/system.py`, and the C library's in `api/aot/c/native/`.
"""

from __future__ import annotations

import sys

if sys.platform == "win32":
    from .windows import cache_bytes, has_arm_feature, memory_left, replace_process, usable_cpus
    from .windows_files import create_locked, locked_folder, open_to_read, remove_unless_locked, rename
    from .windows_security import PRIVACY_ADVICE, copy_permissions, others_can_write
else:
    if sys.platform == "darwin":
        from .macos import cache_bytes, has_arm_feature, memory_left, usable_cpus
    else:
        from .linux import cache_bytes, has_arm_feature, memory_left, usable_cpus
    from .posix import (
        PRIVACY_ADVICE,
        copy_permissions,
        create_locked,
        locked_folder,
        open_to_read,
        others_can_write,
        remove_unless_locked,
        rename,
        replace_process,
    )

if sys.platform == "win32":

    def register_at_fork(**hooks: object) -> None:
        """Windows has no fork."""
else:
    from os import register_at_fork

__all__ = [
    "PRIVACY_ADVICE",
    "cache_bytes",
    "copy_permissions",
    "create_locked",
    "has_arm_feature",
    "locked_folder",
    "memory_left",
    "open_to_read",
    "others_can_write",
    "register_at_fork",
    "remove_unless_locked",
    "rename",
    "replace_process",
    "usable_cpus",
]
