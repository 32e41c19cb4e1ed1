"""Run an agent's command with its base URLs pointing at the proxy."""

import asyncio
import os
import shutil
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from ..policies.providers import PROVIDERS
from ..recordings.credentials import SECRET_PREFIX
from ..recordings.errors import UsageError
from .run import Run

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hasattr(signal, "SIGHUP") else []))
_GRACE_SECONDS = 5


def agent_environment(run: Run, root: str, environ: Mapping[str, str]) -> dict[str, str]:
    variables = {**environ, "ELSEWISE_URL": root, "ELSEWISE_MODE": run.policy.mode}
    for name, upstream in run.policy.catalog.upstreams.items():
        aliases = PROVIDERS[name].url_variables[1:] if name in PROVIDERS else ()
        for variable in filter(None, [upstream.env, *(alias for alias in aliases if alias in environ)]):
            variables[variable] = f"{root}/{name}"
    if not run.policy.model_is_live:
        for provider in PROVIDERS.values():
            if not any(environ.get(variable) for variable in provider.key_variables):
                variables[provider.key_variables[0]] = SECRET_PREFIX + "a" * 12
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environ):
        exceptions = environ.get("no_proxy") or environ.get("NO_PROXY")
        variables["no_proxy"] = variables["NO_PROXY"] = (
            exceptions if exceptions == "*" else f"{exceptions or 'localhost'},127.0.0.1"
        )
    return variables


def check_command(command: list[str]) -> None:
    if not command:
        raise UsageError("Give the agent's command after `--`, as in: -- python agent.py")
    if shutil.which(command[0]) is None:
        raise UsageError(f"The command {command[0]!r} was not found, or is not executable. Check its name and PATH.")


@contextmanager
def stop_requests() -> Iterator[asyncio.Queue[int]]:
    """The stop signals that arrive, instead of their usual effect."""
    loop, received = asyncio.get_running_loop(), asyncio.Queue[int]()
    before = {
        number: signal.signal(number, lambda number, _: loop.call_soon_threadsafe(received.put_nowait, number))
        for number in STOP_SIGNALS
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _terminal_sent(number: int) -> bool:
    """A terminal's Ctrl-C reaches the whole foreground group, and the agent must not get it twice."""
    with suppress(OSError, AttributeError), open("/dev/tty") as terminal:
        return number == signal.SIGINT and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


async def _stop(process: asyncio.subprocess.Process, number: int, received: asyncio.Queue[int]) -> None:
    """Pass the signal on, and kill what is left after a while or at a second signal."""
    import psutil

    with suppress(psutil.Error):
        parent = psutil.Process(process.pid)
        family = [parent, *parent.children(recursive=True)]
        for member in [] if _terminal_sent(number) else family:
            with suppress(psutil.Error):
                member.send_signal(number)
        waits = [asyncio.create_task(process.wait()), asyncio.create_task(received.get())]
        await asyncio.wait(waits, timeout=_GRACE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        waits[1].cancel()
        for member in family:
            with suppress(psutil.Error):
                member.kill()


async def run_command(
    run: Run, root: str, command: list[str], environ: Mapping[str, str], stdout: int | None = None
) -> int:
    """The command's exit status, as a shell would give it."""
    run.journal.redactor.command(command)  # from here on, its secrets are known ones
    with stop_requests() as received:
        try:
            environment = agent_environment(run, root, environ)
            process = await asyncio.create_subprocess_exec(*command, env=environment, stdout=stdout)
        except OSError as error:
            raise UsageError(f"The command {command[0]!r} cannot be started: {error.strerror}.") from error
        signalled = asyncio.create_task(received.get())
        await asyncio.wait([asyncio.create_task(process.wait()), signalled], return_when=asyncio.FIRST_COMPLETED)
        if signalled.done():
            await _stop(process, signalled.result(), received)
        signalled.cancel()
        status = await process.wait()
    # Stored only now, when the calls have shown which of its words are credentials.
    run.session.command = run.journal.redactor.command(command)
    run.session.exit_status = status if status >= 0 else 128 - status
    return run.session.exit_status
