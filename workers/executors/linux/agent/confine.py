"""Gives up the agent's privileges, and sets the limits that every build inherits."""

import os
import resource
import signal
from contextlib import suppress
from pathlib import Path

from workers.executors.linux.agent.wire import NOBODY
from workers.trace import linux

_USUAL_STACK = 8 << 20


def become(user: int) -> None:
    if os.getuid() == 0:
        os.setgroups([])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
        # A change of user hands /proc/self to root, and we have yet to write there.
        linux.set_flag(linux.PR_SET_DUMPABLE, 1)


def enter_own_namespaces(seen_as: int) -> None:
    """Lets the agent mount. A build loses that right as it starts, and cannot get it back.

    Builds see the user `seen_as`, but to the kernel those of all sandboxes are one user, who can
    thus own the sources.
    """
    become(NOBODY)
    user, group = os.getuid(), os.getgid()
    linux.call("unshare", linux.CLONE_NEWUSER | linux.CLONE_NEWNS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{seen_as} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{seen_as} {group} 1")
    with suppress(OSError):  # Container engines mount /proc/sys read-only.
        Path("/proc/sys/user/max_user_namespaces").write_text("0")


def restrict(limits: dict[str, int], *, isolated: bool) -> None:
    # The agent's own watch ends a build first, and can say why. These are for what outruns it.
    _limit(resource.RLIMIT_AS, 4 * limits["memory"] + (1 << 30))
    _limit(resource.RLIMIT_FSIZE, limits["output"] + 1)
    _limit(resource.RLIMIT_CORE, 0)
    if isolated:  # Elsewhere it would count all the user's processes.
        _limit(resource.RLIMIT_NPROC, 2 * limits["processes"])
        # The first process of a namespace gets only those signals that it has a handler for.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The kernel lays out memory by the stack's limit, so the host's must not show through.
    _limit(resource.RLIMIT_STACK, _USUAL_STACK)
    _limit(resource.RLIMIT_NOFILE, 4096)
    os.umask(0o022)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    linux.set_flag(linux.PR_SET_CHILD_SUBREAPER, 1)
    # Keeps builds, which run as the same user, out of the agent's memory and pipes.
    linux.set_flag(linux.PR_SET_DUMPABLE, 0)


def fix_layout(fixed: bool) -> bool:
    """Turns ASLR off or on for the programs started from now on, if the sandbox allows it."""
    try:
        linux.call("personality", linux.ADDR_NO_RANDOMIZE if fixed else 0)
    except OSError:
        return False
    return True


def _limit(kind: int, value: int) -> None:
    _, most = resource.getrlimit(kind)
    if most != resource.RLIM_INFINITY:
        value = min(value, most)
    resource.setrlimit(kind, (value, value))
