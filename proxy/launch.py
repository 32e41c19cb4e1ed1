"""The two ways to run a proxy: around one command, or until it is told to stop."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from ..policies.catalog import Catalog
from ..policies.config import Config
from ..policies.policy import Policy
from ..recordings.calls import check_session_name
from ..recordings.errors import UsageError
from .run import Settings
from .runs import foreseen_problem
from .server import Listen, serving
from .stored import load
from .summary import Summary
from .wrapping import check_command, run_command, stop_requests

log = logging.getLogger("elsewise")

REJECTED_STATUS = 3


@dataclass(frozen=True)
class Launch:
    config: Config
    settings: Settings
    environ: Mapping[str, str]
    session: str | None = None
    """The name of the new session, or of the recording where the mode replays one."""
    append: bool = False
    strict: bool = False


@dataclass(frozen=True)
class Result:
    exit_status: int
    summaries: list[Summary]


def _check(launch: Launch) -> None:
    """What can be found wrong before a store is made."""
    catalog = Catalog(launch.config)
    policy = Policy(catalog, launch.settings.mode, frozenset(launch.settings.live))
    if policy.mode == "record" and (outer := launch.environ.get("ELSEWISE_MODE", "record")) != "record":
        raise UsageError(f"This would send real writes from inside a {outer} run. Take `record` out of its command.")
    if launch.session is not None and not policy.replays:
        check_session_name(launch.session)
    elif launch.session is not None and not launch.config.store.exists():
        load(launch.session, None, catalog)


async def wrap(launch: Launch, command: list[str], stdout: int | None = None) -> Result:
    check_command(command)
    _check(launch)
    async with serving(launch.config, launch.settings, Listen(), launch.environ) as proxy:
        # A run that cannot start leaves no session behind.
        with proxy.engine.runs.store.transaction():
            run = proxy.engine.runs.open_default(launch.session, append=launch.append)
            if (problem := foreseen_problem(run)) and run.playback:
                raise UsageError(problem)
        if problem:
            log.warning("%s", problem)
        status = await run_command(run, proxy.root(run), command, launch.environ, stdout)
    return Result(REJECTED_STATUS if proxy.fails(strict=launch.strict) else status, proxy.summaries)


async def serve(launch: Launch, listen: Listen) -> Result:
    _check(launch)
    with stop_requests() as received:
        async with serving(launch.config, launch.settings, listen, launch.environ) as proxy:
            has_default = launch.session is not None or not proxy.engine.policy.replays
            if launch.session is not None:
                run = proxy.engine.runs.open_default(launch.session, append=True)
                if problem := foreseen_problem(run):
                    log.warning("%s", problem)
            root = proxy.url.replace(f"/t/{listen.token}", "/t/TOKEN") + ("" if has_default else "/s/SESSION")
            upstreams = launch.config.upstreams.items()
            lines = [f"  {upstream.env or name}={root}/{name}" for name, upstream in upstreams]
            log.info("Serving in %s mode. Point the agent at:\n%s", launch.settings.mode, "\n".join(lines))
            await received.get()
    return Result(REJECTED_STATUS if proxy.fails(strict=launch.strict) else 0, proxy.summaries)
