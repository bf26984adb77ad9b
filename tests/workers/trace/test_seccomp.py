import os
import select
import socket

from workers.trace import process_memory, seccomp


def test_chosen_calls_are_reported_with_their_arguments_and_then_go_on(tmp_path):
    long_word = "x" * 9000
    ours, theirs = socket.socketpair()
    if (pid := os.fork()) == 0:
        try:
            os.chdir(tmp_path)
            socket.send_fds(theirs, [b"."], [seccomp.watch(("execve", "chdir"))])
            os.chdir("..")
            os.execv("/bin/sh", ["sh", "-c", "exit 7", long_word])
        finally:
            os._exit(1)
    theirs.close()
    with ours:
        listener = seccomp.Listener(socket.recv_fds(ours, 1, 1)[1][0])
    seen = []
    while len(seen) < 2 and select.select([listener], [], [], 60)[0]:
        call = listener.receive()
        first, second = call.arguments[:2]
        words = process_memory.strings(call.pid, second) if call.name == "execve" else []
        folder = seccomp.folder_of(call.pid, seccomp.AT_FDCWD)
        seen.append((call.name, folder, process_memory.string(call.pid, first), words))
        assert not listener.has_ended()
        assert listener.resume(call)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
    assert listener.has_ended()
    listener.close()
    assert seen == [
        ("chdir", str(tmp_path), b"..", []),
        ("execve", str(tmp_path.parent), b"/bin/sh", [b"sh", b"-c", b"exit 7", long_word.encode()]),
    ]
