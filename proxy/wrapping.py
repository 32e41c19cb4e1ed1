"""Run an agent's command with its base URLs pointing at the proxy."""

import asyncio
import os
import shutil
import signal
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..policies.confinement import confined
from ..policies.providers import PROVIDERS
from ..recordings.credentials import SECRET_PREFIX
from ..recordings.errors import Interrupted, UsageError
from .processes import Job
from .run import Run

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hasattr(signal, "SIGHUP") else []))
_GRACE_SECONDS = 5


def agent_environment(run: Run, root: str, environ: Mapping[str, str]) -> dict[str, str]:
    variables = {**environ, "ELSEWISE_URL": root, "ELSEWISE_MODE": run.policy.mode}
    variables.pop("ELSEWISE_UI_TOKEN", None)
    variables |= {
        "ELSEWISE_SEED": str(run.session.seed),
        "ELSEWISE_CLOCK": str(run.session.clock or run.session.started),
    }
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


def check_command(command: list[str], folder: Path | None = None) -> None:
    if not command:
        raise UsageError("Give the agent's command after `--`, as in: -- python agent.py")
    if shutil.which(folder / command[0] if folder and os.sep in command[0] else command[0]) is None:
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


async def until_stopped(work: Coroutine[Any, Any, Any], advice: str) -> Any:
    """At a stop signal the work is cancelled, and so cleans up after itself."""
    with stop_requests() as received:
        working, stopping = asyncio.create_task(work), asyncio.create_task(received.get())
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        if not working.done():
            working.cancel()
            await asyncio.wait([working])
            raise Interrupted(f"Stopped. {advice}")
        return working.result()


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


async def _start(job: Job, command: list[str], stdout: int | None, **options: Any) -> asyncio.subprocess.Process:
    try:
        return await asyncio.create_subprocess_exec(
            *command, env=job.environment, cwd=job.folder, stdout=stdout, **options
        )
    except OSError as error:
        raise UsageError(f"The command {command[0]!r} cannot be started: {error.strerror}.") from error


async def run_command(job: Job, stdout: int | None) -> int:
    """In the foreground, with the user's terminal. Returns its exit status, as a shell would give it."""
    async with AsyncExitStack() as stack:
        received = stack.enter_context(stop_requests())
        if job.confined_to is None:
            process = await _start(job, job.command, stdout)
        else:
            wrapped, descriptor, connect = await stack.enter_async_context(confined(job.command, job.confined_to))
            process = await _start(job, wrapped, stdout, pass_fds=[descriptor])
            await connect()
        signalled = asyncio.create_task(received.get())
        await asyncio.wait([asyncio.create_task(process.wait()), signalled], return_when=asyncio.FIRST_COMPLETED)
        if signalled.done():
            await _stop(process, signalled.result(), received)
        signalled.cancel()
        status = await process.wait()
    return status if status >= 0 else 128 - status
