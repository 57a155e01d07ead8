"""Opening a file to other users, on any system."""

import ctypes
import sys


def let_everyone_write(path):
    if sys.platform != "win32":
        return path.chmod(0o777)
    descriptor, only_the_acl = ctypes.c_void_p(), 4
    convert = ctypes.windll.advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert convert("D:(A;;FA;;;WD)", 1, ctypes.byref(descriptor), None)
    assert ctypes.windll.advapi32.SetFileSecurityW(str(path), only_the_acl, descriptor)
