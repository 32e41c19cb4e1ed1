"""Runs a user's verifier in a process of its own, where a crash or a hang costs one verdict."""

import importlib
import json
import os
import runpy
import sys


def main(reference: str) -> None:
    where, _, name = reference.rpartition(":")
    run, verdict = json.load(sys.stdin), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the function prints is no part of its verdict
    sys.path[0] = os.path.dirname(where) if where.endswith(".py") else os.getcwd()
    names = runpy.run_path(where) if where.endswith(".py") else vars(importlib.import_module(where))
    if not callable(names.get(name)):
        sys.exit(f"{where} has no function {name}")
    with verdict:
        json.dump(run and names[name](run), verdict)


if __name__ == "__main__":
    main(sys.argv[1])
