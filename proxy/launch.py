"""The two ways to run a proxy: around one command, or until it is told to stop."""

import json
import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from ..policies.catalog import Catalog
from ..policies.config import Config
from ..policies.confinement import check_confinement
from ..policies.policy import Policy
from ..recordings.calls import check_session_name
from ..recordings.errors import UsageError
from ..recordings.store import Store
from . import mcp_config
from .run import Run, Settings
from .runs import foreseen_problem
from .server import Listen, Proxy, serving
from .stored import load
from .summary import Summary
from .wrapping import agent_environment, check_command, run_command, stop_requests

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
    https: bool | None = None
    confine: bool | None = None
    """For both, None is as the recording had it."""
    mcp_config: Path | None = None


@dataclass(frozen=True)
class Result:
    exit_status: int
    summaries: list[Summary]


def check_launch(launch: Launch) -> None:
    """What can be found wrong before a store is made."""
    catalog = Catalog(launch.config)
    policy = Policy(catalog, launch.settings.mode, frozenset(launch.settings.live))
    if policy.mode == "record" and (outer := launch.environ.get("ELSEWISE_MODE", "record")) != "record":
        raise UsageError(f"This would send real writes from inside a {outer} run. Take `record` out of its command.")
    if launch.session is not None and not policy.replays:
        check_session_name(launch.session)
    elif launch.session is not None and not launch.config.store.exists():
        load(launch.session, None, catalog)


def _with_recorded_doors(launch: Launch) -> Launch:
    """An agent that was caught by --https when recorded would, without it, repeat its writes for real."""
    if launch.settings.mode in ("record", "shadow") or launch.session is None:
        return launch
    with Store(launch.config.store) if launch.config.store.exists() else nullcontext() as store:
        recorded = (store and store.find(launch.session)) or load(launch.session, store, Catalog(launch.config))[0]
    unset = [door for door in ("https", "confine") if getattr(launch, door) is None]
    return replace(launch, **{door: bool(recorded.doors.get(door)) for door in unset})


def open_run(proxy: Proxy, launch: Launch) -> Run:
    """A run that cannot start leaves no session behind."""
    with proxy.engine.runs.store.transaction():
        run = proxy.engine.runs.open_default(launch.session, append=launch.append)
        if (problem := foreseen_problem(run)) and run.playback:
            raise UsageError(problem)
    if problem:
        log.warning("%s", problem)
    return run


def _write_mcp_config(source: Path, folder: str, proxy: Proxy, run: Run) -> str:
    """In a private folder, since such a file often holds keys."""
    path = Path(folder, "mcp.json")
    path.write_text(json.dumps(mcp_config.through_proxy(source, run, proxy.root(run)), indent=2))
    return str(path)


async def wrap(launch: Launch, command: list[str], stdout: int | None = None) -> Result:
    check_command(command)
    check_launch(launch)
    launch = _with_recorded_doors(launch)
    if launch.confine:
        check_confinement()
    if not launch.mcp_config and any(mcp_config.PLACEHOLDER in argument for argument in command):
        raise UsageError(f"The command has {mcp_config.PLACEHOLDER}, so it needs --mcp-config FILE before the `--`.")
    async with serving(
        launch.config, launch.settings, Listen(https_port=0 if launch.https else None), launch.environ
    ) as proxy:
        run = open_run(proxy, launch)
        environment = agent_environment(run, proxy.root(run), launch.environ) | (
            proxy.https.variables() if proxy.https else {}
        )
        ports = [urlsplit(proxy.url).port or 0, *([proxy.https.port] if proxy.https else [])]
        doors = {
            "https": launch.https,
            "confine": launch.confine,
            "mcp_config": launch.mcp_config and str(launch.mcp_config),
        }
        run.session.doors = {door: choice for door, choice in doors.items() if choice}
        run.journal.store.update_session(run.session)
        run.journal.redactor.command(command)  # from here on, its secrets are known ones
        with TemporaryDirectory() as folder:
            path = mcp_config.PLACEHOLDER
            if launch.mcp_config:
                path = environment["ELSEWISE_MCP_CONFIG"] = _write_mcp_config(launch.mcp_config, folder, proxy, run)
            filled_in = [argument.replace(mcp_config.PLACEHOLDER, path) for argument in command]
            status = await run_command(filled_in, environment, stdout, ports if launch.confine else None)
        # Stored only now, when the calls have shown which of its words are credentials.
        run.session.command, run.session.exit_status = run.journal.redactor.command(command), status
        run.summary.confined = bool(launch.confine)
    return Result(REJECTED_STATUS if proxy.fails(strict=launch.strict) else status, proxy.summaries)


async def serve(launch: Launch, listen: Listen) -> Result:
    check_launch(launch)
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
            if proxy.https:
                lines += [
                    f"  HTTPS_PROXY=http://127.0.0.1:{proxy.https.port}",
                    f"  SSL_CERT_FILE={proxy.https.ca_file}",
                ]
            log.info("Serving in %s mode. Point the agent at:\n%s", launch.settings.mode, "\n".join(lines))
            await received.get()
    return Result(REJECTED_STATUS if proxy.fails(strict=launch.strict) else 0, proxy.summaries)
