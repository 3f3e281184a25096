"""What Linux can enforce, on native code and child processes too: Landlock for files, seccomp for the rest.

Each rule binds the calling thread and whatever it starts later, and cannot be undone. Each function says whether
the kernel took it: an old kernel or a container's own profile may refuse.
"""

import errno
import os
import struct
import sys
from collections.abc import Mapping

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE = 1 << 1
_REMOVE_OR_MAKE = sum(1 << bit for bit in range(4, 13))
_MOVE, _TRUNCATE = 1 << 13, 1 << 14  # from versions 2 and 3
_SIGNALS = 1 << 1  # a scope, from version 6

_NO_NEW_PRIVS, _SET_SECCOMP, _FILTER_MODE = 38, 22, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_NUMBER_AT, _ARCHITECTURE_AT = 0, 4
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# System calls by number. Landlock does not cover chmod, chown, utime and xattr, in any of their forms.
_ATTRIBUTE_CALLS = {
    "x86_64": (90, 91, 92, 93, 94, 132, 188, 189, 190, 197, 198, 199, 235, 260, 261, 268, 280, 452, 463, 466),
    "aarch64": (5, 6, 7, 14, 15, 16, 52, 53, 54, 88, 452, 463, 466),
}
_TRUNCATE_CALL = {"x86_64": 76, "aarch64": 45}
_SOCKET_AND_CONNECT = {"x86_64": (41, 42), "aarch64": (198, 203)}
_IO_URING_SETUP = 425  # a ring does the same without those calls


def hold_files(scratch: str) -> bool:
    """Nothing but `scratch` can be changed, and no process outside can be signalled."""
    version = _call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 1:
        return False
    changes = _WRITE_FILE | _REMOVE_OR_MAKE | (_MOVE if version >= 2 else 0) | (_TRUNCATE if version >= 3 else 0)
    handled = struct.pack("=QQQ", changes, 0, _SIGNALS if version >= 6 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    if ruleset < 0:
        return False
    for path, allowed in ((scratch, changes), (os.devnull, _WRITE_FILE)):
        if os.path.exists(path):
            descriptor = os.open(path, os.O_PATH)
            _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, descriptor), 0)
            os.close(descriptor)
    _call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
    is_held = _call("syscall", _RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    if is_held and (machine := os.uname().machine) in _ARCHITECTURES:
        # seccomp cannot see a path, so these do nothing and succeed, or a copy into the scratch folder would fail.
        answers = dict.fromkeys(_ATTRIBUTE_CALLS[machine], 0)
        answer_calls(answers | {_TRUNCATE_CALL[machine]: errno.EACCES, _IO_URING_SETUP: errno.ENOSYS})
    return is_held


def hold_network() -> bool:
    """No socket can be made or connected. Landlock would cover only TCP, by port, and from Linux 6.7."""
    calls = _SOCKET_AND_CONNECT.get(os.uname().machine, ())
    return bool(calls) and answer_calls({**dict.fromkeys(calls, errno.EACCES), _IO_URING_SETUP: errno.ENOSYS})


def answer_calls(errors: Mapping[int, int]) -> bool:
    """From now on these system calls are not carried out, and give these error numbers."""
    if sys.platform != "linux" or sys.maxsize < 2**32:
        return False
    steps = [
        (_LOAD, 0, 0, _ARCHITECTURE_AT),
        (_JUMP_IF_EQUAL, 1, 0, _ARCHITECTURES[os.uname().machine]),
        (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS),
        (_LOAD, 0, 0, _NUMBER_AT),
    ]
    for call, error in errors.items():
        steps += [(_JUMP_IF_EQUAL, 0, 1, call), (_RETURN, 0, 0, _FAIL_WITH | error)]
    steps.append((_RETURN, 0, 0, _ALLOW))
    from array import array

    program = array("B", b"".join(struct.pack("=HBBI", *step) for step in steps))
    _call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
    return _call("prctl", _SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(steps), program.buffer_info()[0])) == 0


def _call(function: str, *arguments: int | bytes | None) -> int:
    if sys.platform != "linux":
        return -1
    try:
        import ctypes
    except ImportError:  # a Python that was built without it
        return -1
    words = [ctypes.c_long(it) if isinstance(it, int) else it for it in arguments]
    return int(getattr(ctypes.CDLL(None), function)(*words))
