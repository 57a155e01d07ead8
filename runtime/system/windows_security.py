"""Who may write a file on Windows, by its owner and its access control list (ACL)."""

from __future__ import annotations

import ctypes
import msvcrt
import os
import struct
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from .windows_api import CURRENT_PROCESS, call

assert sys.platform == "win32"

PRIVACY_ADVICE = "Remove their access under Properties, Security"

OWNER, ACL = 0x1, 0x4  # the parts of a security descriptor
TOKEN_QUERY, TOKEN_USER = 0x8, 1
DENYING_ENTRIES, ALLOWING_ENTRY, INHERIT_ONLY = (1, 6, 10, 12), 0, 0x8
# To write, append, delete a child, delete, change the ACL or take ownership; and the generic rights that hold those.
WRITING = 0x2 | 0x4 | 0x40 | 0x1_0000 | 0x4_0000 | 0x8_0000 | 0x1000_0000 | 0x4000_0000
LARGEST_DESCRIPTOR = 1 << 17

Sid = tuple[int, ...]  # a user or a group: the numbers after "S-1-"

SYSTEM, ADMINISTRATORS, OWNER_RIGHTS = (5, 18), (5, 32, 544), (3, 4)


def copy_permissions(source: str | os.PathLike[str], destination: str) -> None:
    descriptor = _descriptor("GetFileSecurityW", os.fspath(source))
    call("SetFileSecurityW", destination, ACL, descriptor, library="advapi32")


def others_can_write(file: os.PathLike[str] | int) -> bool:
    """Whether anyone but this user and the administrators can change a file or a folder, by path or by descriptor."""
    if isinstance(file, int):
        descriptor = _descriptor("GetKernelObjectSecurity", ctypes.c_void_p(msvcrt.get_osfhandle(file)))
    else:
        descriptor = _descriptor("GetFileSecurityW", os.path.realpath(file))
    return not set(_writers(descriptor)) <= {_user(), SYSTEM, ADMINISTRATORS, OWNER_RIGHTS}


def _writers(descriptor: bytes) -> Iterator[Sid | None]:
    """The owner, and all to whom an entry of the ACL gives a right to write. None stands for anybody."""
    owner, _, _, acl = struct.unpack_from("<4I", descriptor, 4)
    yield _sid(descriptor, owner) if owner else None
    if not acl:  # as on FAT
        yield None
        return
    entry = acl + 8
    for _ in range(struct.unpack_from("<H", descriptor, acl + 4)[0]):
        kind, flags, size, rights = struct.unpack_from("<BBHI", descriptor, entry)
        if kind not in DENYING_ENTRIES and rights & WRITING and not flags & INHERIT_ONLY:
            yield _sid(descriptor, entry + 8) if kind == ALLOWING_ENTRY else None
        entry += size


def _sid(data: bytes, start: int) -> Sid:
    return int.from_bytes(data[start + 2 : start + 8]), *struct.unpack_from(f"<{data[start + 1]}I", data, start + 8)


def _descriptor(function: str, file: Any) -> bytes:
    buffer, size = ctypes.create_string_buffer(LARGEST_DESCRIPTOR), ctypes.c_uint32()
    call(function, file, OWNER | ACL, buffer, len(buffer), ctypes.byref(size), library="advapi32", path=file)
    return buffer.raw


@cache
def _user() -> Sid:
    token, buffer, size = ctypes.c_void_p(), ctypes.create_string_buffer(256), ctypes.c_uint32()
    call("OpenProcessToken", CURRENT_PROCESS, TOKEN_QUERY, ctypes.byref(token), library="advapi32")
    try:
        call("GetTokenInformation", token, TOKEN_USER, buffer, len(buffer), ctypes.byref(size), library="advapi32")
    finally:
        call("CloseHandle", token)
    return _sid(buffer.raw, int.from_bytes(buffer.raw[:8], "little") - ctypes.addressof(buffer))
