"""Runs first inside a new mount namespace: puts a copy in its original's place, and becomes the agent."""

import ctypes
import os
import signal
import sys

BIND_RECURSIVELY = 0x1000 | 0x4000


def main(copy: str, original: str, *command: str) -> None:
    libc, here = ctypes.CDLL(None, use_errno=True), os.getcwd()
    if libc.mount(os.fsencode(copy), os.fsencode(original), None, BIND_RECURSIVELY, None):
        sys.exit(f"elsewise: the copy cannot be mounted on {original}: {os.strerror(ctypes.get_errno())}")
    os.chdir(here)  # or it would still be in the original
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
