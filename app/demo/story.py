"""The demo's four acts. Every claim that it prints is checked against the ledger or the run's summary."""

import os
import shlex
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aiohttp import web

from ...policies.loading import load_config
from ...policies.policy import Mode
from ...policies.toml_text import toml_string
from ...proxy.launch import REJECTED_STATUS, Launch, wrap
from ...proxy.run import Settings
from ...proxy.summary import Summary
from ...proxy.wrapping import stop_requests
from ...recordings.errors import ElsewiseError
from ...recordings.store import Store
from ..reports import summary_text
from ..terminal import counted, say
from . import stand_in
from .billing import Billing

COMPLAINT = "I am cus_101, and I was charged twice."
NEW_COMPLAINT = "I am cus_102, and I was charged twice."

WRONG_REFUND = """\
import os, urllib.error, urllib.request
try:
    urllib.request.urlopen(os.environ["BILLING_URL"] + "/refunds", b'{"charge_id": "ch_1001"}')
except urllib.error.HTTPError as error:
    print("client: got", error.code, "from the source", error.headers["x-elsewise-source"])
"""

CONFIG = """\
store = {store}

[upstreams.openai]
url = {model_url}

[upstreams.billing]
url = {billing_url}
env = "BILLING_URL"

[tools.list_charges]
upstream = "billing"
match = "GET /charges"
effect = "read"

[tools.request_approval]
upstream = "billing"
match = "POST /approvals"
effect = "write"
stub = {{ status = 201, json = {{ id = "apr_stub", approved = true }} }}

[tools.refund]
upstream = "billing"
match = "POST /refunds"
effect = "write"
"""


@asynccontextmanager
async def _listening(app: web.Application) -> AsyncIterator[str]:
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def _expect(holds: object, what: str) -> None:
    if not holds:
        raise ElsewiseError(f"The demo stopped: it expected that {what}. The messages above show what happened.")


@dataclass
class Story:
    folder: Path
    config_path: Path
    store_path: Path
    model: str | None
    """A real model's name, or None for the stand-in."""
    model_url: str | None
    to_stderr: bool
    summaries: list[Summary] = field(default_factory=list)

    async def tell(self, *, stay: bool) -> dict[str, Any]:
        self.folder.mkdir(parents=True, exist_ok=True)
        script = Path(shutil.copy(Path(__file__).with_name("agent.py"), self.folder))
        with Store(self.store_path) as store:
            recording, shadow = store.free_name("dispute"), store.free_name("dispute-shadow")
        self._say("An agent on the openai SDK settles a billing dispute against a real HTTP service on SQLite.")
        self._say(f"Its model is {self.model}." if self.model else _STAND_IN_NOTICE)
        with closing(Billing(self.folder / "billing.db")) as billing:
            self._act("1. Record: everything is live, and the refund is real.")
            async with self._servers(billing):
                status = await self._run("record", recording, self._agent(script, COMPLAINT))
            ledger = self._show_ledger(billing, None)
            _expect(status == 0 and (ledger or self.model), "the agent refunds the duplicate charge")

            self._act("2. Replay: the billing service and the stand-in are stopped.")
            status = await self._run("replay", recording, self._agent(script, COMPLAINT))
            _expect(status == 0 and self._show_ledger(billing, ledger) == ledger, "the replay changes nothing")

            self._act("3. Shadow: a new dispute against the live service. Reads go through; writes do not.")
            async with self._servers(billing):
                await self._run("shadow", shadow, self._agent(script, NEW_COMPLAINT))
            _expect(self._show_ledger(billing, ledger) == ledger, "the shadow run changes nothing")

            self._act("4. A miss: a refund that was never recorded, sent to the replay. Elsewise refuses to guess.")
            status = await self._run("replay", recording, [sys.executable, "-c", WRONG_REFUND])
            _expect(status == REJECTED_STATUS, "the call is rejected")

            self._suggest_next(recording, shadow)
            if stay:
                async with self._servers(billing):
                    self._say("\nThe servers are up, for record and shadow in another terminal. Ctrl-C stops them.")
                    with stop_requests() as received:
                        await received.get()
        sessions = [vars(summary) for summary in self.summaries]
        return {"config": str(self.config_path), "store": str(self.store_path), "ledger": ledger, "sessions": sessions}

    @asynccontextmanager
    async def _servers(self, billing: Billing) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            settings = {
                "store": os.path.relpath(self.store_path, self.config_path.parent),
                "billing_url": await stack.enter_async_context(_listening(billing.app())),
                "model_url": self.model_url or await stack.enter_async_context(_listening(stand_in.app())) + "/v1",
            }
            self.config_path.write_text(CONFIG.format_map({key: toml_string(value) for key, value in settings.items()}))
            yield

    def _agent(self, script: Path, complaint: str) -> list[str]:
        return [sys.executable, str(script), self.model or stand_in.MODEL, complaint]

    async def _run(self, mode: Mode, session: str, command: list[str]) -> int:
        # The stand-in must never be sent the user's real key.
        key = os.environ.get("OPENAI_API_KEY") if self.model else None
        environ = {**os.environ, "OPENAI_API_KEY": key or "demo-key-that-is-no-secret"}
        launch = Launch(load_config(self.config_path, environ), Settings(mode, task="dispute"), environ, session)
        result = await wrap(launch, command, 2 if self.to_stderr else None)
        self.summaries += result.summaries
        self._say(summary_text(result.summaries[0]))
        return result.exit_status

    def _show_ledger(self, billing: Billing, before: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
        ledger = billing.ledger()
        refunds = ", ".join(f"{refund['charge_id']} ${refund['amount'] / 100:.2f}" for refund in ledger)
        self._say(
            f"ledger: {counted(len(ledger), 'refund')} ({refunds})" + ", unchanged" * (ledger == before), fg="green"
        )
        return ledger

    def _suggest_next(self, recording: str, shadow: str) -> None:
        self._act("The store, the configuration and the agent are yours to play with:")
        script = Path(sys.executable).with_name("elsewise")
        elsewise = "elsewise" if shutil.which("elsewise") else shlex.quote(str(script))
        agent = shlex.join(
            self._agent(Path(os.path.relpath(self.folder / "agent.py", self.config_path.parent)), COMPLAINT)
        )
        config = "" if self.config_path.name == "elsewise.toml" else f" --config {shlex.quote(self.config_path.name)}"
        self._say(f"  cd {shlex.quote(str(self.config_path.parent))}")
        for command in (f"show {recording}", f"diff {recording} {shadow}", "policy explain POST /billing/refunds"):
            self._say(f"  {elsewise} {command}{config}")
        self._say(f"  {elsewise} replay {recording}{config} -- {agent}")

    def _act(self, title: str) -> None:
        self._say(f"\n{title}", bold=True)

    def _say(self, text: str, **style: Any) -> None:
        say(text, err=self.to_stderr, **style)


_STAND_IN_NOTICE = "Its model is a rule-based stand-in, not an LLM; --model NAME uses a real one."
