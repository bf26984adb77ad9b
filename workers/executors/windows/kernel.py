"""The objects of the Windows kernel that the standard library lacks: jobs and named mutexes."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, sizeof
from typing import Literal, Self

assert sys.platform == "win32"

_KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
for _name in ("CreateJobObjectW", "CreateIoCompletionPort", "CreateMutexW", "OpenProcess"):
    getattr(_KERNEL, _name).restype = c_void_p

_THIS_PROCESS = _NO_FILE = c_void_p(-1)
# JOBOBJECTINFOCLASS
_ACCOUNTING, _COMPLETION_PORT, _EXTENDED_LIMITS = 1, 7, 9
# JOB_OBJECT_LIMIT_*
_ACTIVE_PROCESS, _AFFINITY, _JOB_MEMORY = 0x8, 0x10, 0x200
_DIE_ON_UNHANDLED_EXCEPTION, _KILL_ON_JOB_CLOSE = 0x400, 0x2000
# JOB_OBJECT_MSG_ACTIVE_PROCESS_LIMIT and JOB_OBJECT_MSG_JOB_MEMORY_LIMIT.
_LIMIT_MESSAGES: dict[int, Literal["processes", "memory"]] = {3: "processes", 10: "memory"}
# PROCESS_TERMINATE, PROCESS_SET_QUOTA and PROCESS_SUSPEND_RESUME.
_PROCESS_RIGHTS = 0x901
_WAIT_OBJECT, _WAIT_ABANDONED = 0, 0x80


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("user_times", c_int64 * 2),
        ("flags", c_uint32),
        ("working_set", c_size_t * 2),
        ("processes", c_uint32),
        ("affinity", c_size_t),
        ("classes", c_uint32 * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (
        ("basic", _BasicLimits),
        ("io_counters", c_uint64 * 6),
        ("process_memory", c_size_t),
        ("job_memory", c_size_t),
        ("peaks", c_size_t * 2),
    )


class _Accounting(ctypes.Structure):
    _fields_ = (
        ("times", c_int64 * 4),
        ("page_faults", c_uint32),
        ("total", c_uint32),
        ("active", c_uint32),
        ("terminated", c_uint32),
    )


def _call(name: str, *args: object) -> int:
    if not (result := getattr(_KERNEL, name)(*args)):
        raise ctypes.WinError(ctypes.get_last_error())
    return int(result)


class JobObject:
    """Bounds a tree of processes, all of which Windows ends if we close it or are killed."""

    def __init__(self, memory: int, processes: int, *, one_cpu: bool = False) -> None:
        self._job = c_void_p(_call("CreateJobObjectW", None, None))
        self._port = c_void_p(_call("CreateIoCompletionPort", _NO_FILE, None, c_size_t(0), 1))
        flags = _ACTIVE_PROCESS | _JOB_MEMORY | _DIE_ON_UNHANDLED_EXCEPTION | _KILL_ON_JOB_CLOSE
        basic = _BasicLimits(flags=flags | (_AFFINITY if one_cpu else 0), processes=processes)
        if one_cpu:
            ours, system = c_size_t(), c_size_t()
            _call("GetProcessAffinityMask", _THIS_PROCESS, byref(ours), byref(system))
            basic.affinity = ours.value & -ours.value
        limits = _ExtendedLimits(basic=basic, job_memory=min(memory, c_size_t(-1).value))
        port = (c_void_p * 2)(None, self._port)
        _call("SetInformationJobObject", self._job, _EXTENDED_LIMITS, byref(limits), sizeof(limits))
        _call("SetInformationJobObject", self._job, _COMPLETION_PORT, byref(port), sizeof(port))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _KERNEL.CloseHandle(self._job)
        _KERNEL.CloseHandle(self._port)

    def join(self) -> None:
        """Puts the calling process under these limits, for the rest of its life."""
        _call("AssignProcessToJobObject", self._job, _THIS_PROCESS)

    def adopt(self, pid: int) -> None:
        """Takes in a process that was created suspended, and so has no children, and starts it."""
        process = c_void_p(_call("OpenProcess", _PROCESS_RIGHTS, False, pid))
        try:
            _call("AssignProcessToJobObject", self._job, process)
            # `subprocess` has closed the handle that ResumeThread would need.
            if ctypes.windll.ntdll.NtResumeProcess(process) < 0:
                raise OSError("Windows did not let the process start")
        finally:
            _KERNEL.CloseHandle(process)

    def limit_reached(self) -> Literal["processes", "memory"] | None:
        """Names a limit that Windows has enforced since the last call."""
        message, key, pid = c_uint32(), c_size_t(), c_void_p()
        places = byref(message), byref(key), byref(pid)
        while _KERNEL.GetQueuedCompletionStatus(self._port, *places, 0):
            if message.value in _LIMIT_MESSAGES:
                return _LIMIT_MESSAGES[message.value]
        return None

    def terminate(self) -> None:
        """Begins to end every process. `is_empty` tells when they have gone."""
        _call("TerminateJobObject", self._job, 1)

    def is_empty(self) -> bool:
        found = _Accounting()
        _call(
            "QueryInformationJobObject", self._job, _ACCOUNTING, byref(found), sizeof(found), None
        )
        return not found.active


@contextmanager
def mutex(name: str, give_up: Callable[[], bool]) -> Iterator[bool]:
    """Holds a name against every other thread of the machine, and says whether it got it."""
    handle = c_void_p(_call("CreateMutexW", None, False, f"Global\\{name}"))
    held, milliseconds = False, 0
    try:
        while not held and not (milliseconds and give_up()):
            outcome = _KERNEL.WaitForSingleObject(handle, milliseconds)
            held, milliseconds = outcome in (_WAIT_OBJECT, _WAIT_ABANDONED), 100
        yield held
    finally:
        if held:
            _KERNEL.ReleaseMutex(handle)
        _KERNEL.CloseHandle(handle)
