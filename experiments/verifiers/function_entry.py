"""Runs a user's function in a process of its own, where a crash or a hang costs one verdict."""

import importlib
import json
import os
import runpy
import sys
from collections.abc import Callable, Coroutine
from typing import Any


def call(function: Callable[..., Any], arguments: Any) -> Any:
    result = function(**arguments) if isinstance(arguments, dict) else function(*arguments)
    return importlib.import_module("asyncio").run(result) if isinstance(result, Coroutine) else result


def main(reference: str, purpose: str = "verify") -> None:
    where, _, name = reference.rpartition(":")
    given, answer = json.load(sys.stdin), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the function prints is no part of its answer
    sys.path[:1] = [os.path.dirname(where), os.getcwd()] if where.endswith(".py") else [os.getcwd()]
    module = where.removesuffix(".py").replace("/", ".")
    is_script = where.endswith(".py") and not (purpose == "call" and all(map(str.isidentifier, module.split("."))))
    names = runpy.run_path(where) if is_script else vars(importlib.import_module(module))
    if not callable(names.get(name)):
        sys.exit(f"{where} has no function {name}")
    with answer:
        if purpose == "verify":
            return json.dump(given and names[name](given), answer)
        try:
            return json.dump(call(names[name], given["arguments"]), answer, default=repr)
        except Exception as error:
            answer.write(f"raised {error!r}")
            raise


if __name__ == "__main__":
    main(*sys.argv[1:])
