"""One engine decides for every door: policy, then the sources in order, then the store."""

import asyncio
import logging
from collections.abc import Awaitable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

from ..emulator.errors import NoAnswer
from ..policies.catalog import Catalog
from ..policies.config.schema import Upstream
from ..policies.policy import FILL, Decision, Policy
from ..recordings.calls import INVENTING_SOURCES
from ..recordings.errors import ElsewiseError, StoreError, did_you_mean
from ..recordings.http.messages import TOOLS, Request
from ..recordings.matching.operations import Operation
from ..recordings.redaction.redactor import drop_parsed
from ..recordings.store.store import Store
from .delivery import Delivery
from .exchange import Answer, AnswerSource, Client, Exchange, Hold, Requested
from .holding.loop import Holding
from .mcp.answers import Housekeeping, as_mcp
from .mcp.event_streams import EventChannels, LiveEvents
from .mcp.questions import Questioner, Tell
from .metrics import Tally
from .refusals import FORBIDDEN, MISS, Refusal
from .registry import RunRegistry
from .replicas.sandboxes import Sandboxes
from .runs.run import Run, Settings
from .sources.faults import with_faults
from .sources.offline import AgentsOwn, Recorded, Scripted, Stubbed
from .sources.retries import Retries
from .sources.unanswered import refusal_for

if TYPE_CHECKING:
    from .sources.emulated import Emulations
    from .widening.widener import Widener

log = logging.getLogger("elsewise")


def _decide(run: Run, request: Request, operation: Operation, client: Client, requested: Requested | None) -> Decision:
    """Choose the sources that may answer a call, given the run's policy and its intervention."""
    intervention = run.intervention
    if intervention and intervention.is_scripted(request, operation):
        return Decision(("script",))
    policy = intervention.policy_for(run.policy, operation) if intervention else run.policy
    if requested is None:
        if operation.kind == "tool" and client.runner is None and client.address.shows_in(request, request.query):
            request = client.address.with_real_addresses(request, dict(run.addresses()))
        return policy.decide(request, operation, caller_runs=client.runner is not None)
    if requested.own_result:
        return policy.decide_ran(operation)
    sources = policy.decide_held(operation).sources
    return Decision(tuple(source for source in sources if requested.is_sound or source == "recorded"))


class Engine:
    """Answers the calls of every door, from the sources that each run's policy allows."""

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        settings: Settings,
        environ: Mapping[str, str],
        emulations: "Emulations | None" = None,
    ) -> None:
        """Set up the sources that the mode can use. Engines that share `emulations` learn their rules once."""
        self.policy = Policy(catalog, settings.mode, frozenset(settings.live), wording=settings.wording)
        self.tally = Tally()
        self.sandboxes = Sandboxes(environ)
        self.runs = RunRegistry(store, self.policy, settings, environ)
        self._pace = settings.pace
        # By the names that a policy's decision uses. Each answer carries a label of its own: `script` gives `recorded`.
        self._sources: dict[str, AnswerSource] = {"recorded": Recorded(), "stubbed": Stubbed(), "script": Scripted()}
        self.channels = EventChannels()
        self._questioner = Questioner()
        self._sources["housekeeping"] = Housekeeping(self.channels, self._questioner)
        self._sources["agent"] = AgentsOwn()
        self._retries = Retries()
        self._holding = Holding(self.serve)
        self._resources = AsyncExitStack()
        self._own_emulations = None
        self._widener: Widener | None = None
        # Each part is imported only where it can be used, since a plain replay should start at once.
        if self.policy.keeps_world:
            from .sources.emulated import Emulations, Invented, OneAtATime, ShapedStub, StillHolding
            from .sources.live_reads import LiveReads, Rewound

            if emulations is None:
                with_model = self.policy.may_use("emulated")
                emulations = self._own_emulations = Emulations(catalog, store, environ, with_model=with_model)
            self._sources |= {name: Invented(name, emulations) for name in INVENTING_SOURCES}
            self._sources["simulated"] = OneAtATime(self._sources["simulated"])
            if settings.mode != "replay":
                self._sources["recorded"] = StillHolding(Recorded(), emulations)
            self._sources["stubbed"] = ShapedStub(Stubbed(), emulations)
            self._sources["agent"] = Rewound(LiveReads(AgentsOwn(), emulations), [])
        # With nothing live there is no egress at all, so no bug in a policy can reach the network.
        if self.policy.anything_is_live or self.policy.uses_replicas:
            self._add_egress(emulations, settings)

    def _add_egress(self, emulations: "Emulations | None", settings: Settings) -> None:
        from .egress import Egress, check_signing_is_installed
        from .sources.live import Live

        if self.policy.anything_is_live and any(upstream.sign for upstream in self.policy.catalog.upstreams.values()):
            check_signing_is_installed()
        egress = Egress(self.policy.catalog.config.max_body)
        self._resources.push_async_callback(egress.aclose)
        if self.policy.uses_replicas:
            self._sources["sandbox"] = LiveEvents(Live(egress, "sandbox"), self.channels)
        if self.policy.anything_is_live:
            live: AnswerSource = LiveEvents(Live(egress), self.channels)
            catalog = self.policy.catalog
            may_widen = any(each.widen or each.simulator for each in catalog.upstreams.values())
            if self.policy.mode == "record" and (may_widen if settings.widen is None else settings.widen):
                from .widening.widener import Widener

                live = self._widener = Widener(live, egress, catalog, self.channels, settings.widen)
            if emulations and FILL in self.policy.live:
                from .widening.filling import Filled
                from .widening.widener import Widener

                live = Filled(live, emulations)
                self._widener = Widener(self._sources["recorded"], egress, catalog, self.channels, 0, emulations)
                self._sources["recorded"] = self._widener
            if emulations and self.policy.mode != "record":
                from .sources.live_reads import LiveReads, Rewound

                live = LiveReads(live, emulations)
                if self.policy.mode == "shadow":
                    simulated = ["simulated"] if catalog.config.simulator_paths else []
                    live = Rewound(live, [self._sources[name] for name in ("recorded", *simulated, "derived")])
            self._sources["live"] = live

    async def __aenter__(self) -> Self:
        if self._own_emulations:
            await self._resources.enter_async_context(self._own_emulations)
        self._resources.push_async_callback(self.sandboxes.aclose)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    async def widen(self, runs: list[Run]) -> None:
        """Make the extra reads that are still due for runs that are about to end."""
        if self._widener:
            await self._widener.finish(runs)

    async def widen_through(self, run: Run | None, upstream: str, client: Client) -> None:
        """Make the extra reads that are still due for an MCP server on stdio, which its client is about to stop."""
        if self._widener and run and client.runner:
            await self._widener.widen(run, {upstream: client.runner}, only=upstream)
        await client.reply(200, [], b"")

    async def handle(self, run: Run, request: Request, client: Client) -> Exchange | None:
        """Answer a request that came through a door, and send the answer to its client.

        Returns the last exchange that it took, if any. Raises Refusal for a request that it cannot even store.
        """
        catalog = run.policy.catalog
        if client.runner and request.upstream != TOOLS:
            catalog.upstreams.setdefault(request.upstream, Upstream())  # a server on stdio needs no table
        if request.upstream != TOOLS and request.upstream not in catalog.upstreams:
            raise Refusal(
                MISS if run.policy.replays else FORBIDDEN,
                "elsewise_unknown_upstream",
                f"There is no upstream named {request.upstream!r}.{did_you_mean(request.upstream, catalog.upstreams)} "
                f"The base URL must end in one of {', '.join(catalog.upstreams)}; add others under [upstreams].",
            )
        if run.policy.mode != "record" and (operation := catalog.identify(request)).kind == "model":
            try:
                return await self._holding.handle(run, request, operation, client)
            except StoreError as error:
                raise Refusal(MISS, "elsewise_store_failed", f"{error} The request was not sent.") from error
        return await self.serve(run, request, client)

    async def serve(
        self,
        run: Run,
        request: Request,
        client: Client,
        *,
        hold: Hold | None = None,
        requested: Requested | None = None,
    ) -> Exchange:
        """Take one call through the policy and the sources, store it, and send its answer."""
        catalog = run.policy.catalog
        intervention = run.intervention
        exchange = None
        objection = None
        run.under_way += 1
        self.tally.under_way += 1
        try:
            operation = catalog.identify(request)
            if operation.kind == "tool" and run.policy.uses_replicas:
                await self.sandboxes.of(run, client.address.root)
            try:
                changed = await intervention.rewrite(request, operation, run.policy) if intervention else request
                if changed is not request:
                    request = changed
                    operation = catalog.identify(changed)
            except ElsewiseError as error:
                objection = Refusal(FORBIDDEN, "elsewise_rewrite", str(error))
            decision = _decide(run, request, operation, client, requested)
            if operation.mcp == "housekeeping" and self._questioner.awaits(request):
                decision = Decision(("housekeeping",))
            if hold and hold.follows and decision.sources == ("recorded",):
                request = replace(hold.follows, headers=request.headers)
                operation = catalog.identify(request)
            elif hold and hold.is_rebuilt:
                operation = replace(operation, is_rebuilt=True)
            call = run.begin(client.address.mark_request(request), operation, is_settled=hold is not None)
            if run.policy.mode == "record" and operation.kind == "model":
                drop_parsed(request)  # it is rarely read again, and would be kept while the model works
            if requested:
                call.door = "in-process" if requested.own_result else "held"
                call.tool = call.tool or requested.tool_call.name
                call.asked_as = requested.tool_call.name
                call.ask_id = requested.tool_call.id or None
            if run.stop_reason:
                objection = Refusal(FORBIDDEN, "elsewise_write_escaped", run.stop_reason)
            exchange = Exchange(
                run,
                request,
                call,
                operation,
                decision,
                address=client.address,
                runner=client.runner,
                objection=objection,
                hold=hold,
                requested=requested,
            )
            await self._deliver(exchange, Delivery(exchange, client, pace=self._pace))
            return exchange
        except StoreError as error:
            was_sent = exchange and exchange.was_sent
            outcome = "was sent, but its reply is withheld because it cannot be stored" if was_sent else "was not sent"
            raise Refusal(MISS, "elsewise_store_failed", f"{error} The request {outcome}.") from error
        finally:
            run.under_way -= 1
            self.tally.under_way -= 1
            if exchange:
                run.last_used = exchange.call.ended
                self.tally.count(exchange.call)
                if exchange.resources:
                    exchange.resources.close()

    async def _deliver(self, exchange: Exchange, delivery: Delivery) -> None:
        try:
            try:
                if exchange.objection:
                    raise exchange.objection
                if self.tally.under_way > 1 and exchange.run.policy.mode == "record":
                    # Cohort scheduling: calls that take each step together find its code in the CPU's caches.
                    await asyncio.sleep(0)
                if exchange.run.intervention:
                    answer = await with_faults(exchange, partial(self._answer_once, tell=delivery.tell))
                else:
                    answer = await self._answer_once(exchange, delivery.tell)
                await delivery.deliver(answer)
            except Refusal as refusal:
                log.warning("%s", refusal)
                reply = refusal.reply(exchange.operation.dialect, exchange.call.request)
                await delivery.deliver(Answer("rejected", reply, note=str(refusal)))
        except (asyncio.CancelledError, ConnectionError):
            delivery.abandon()
            raise

    def _answer_once(self, exchange: Exchange, tell: Tell) -> Awaitable[Answer]:
        if exchange.call.changes_state:
            return self._retries.answer(exchange, partial(self._answer, tell=tell))
        return self._answer(exchange, tell)

    async def _answer(self, exchange: Exchange, tell: Tell) -> Answer:
        passes: dict[str, str] = {}
        for name in exchange.decision.sources:
            try:
                answer = await self._sources[name].answer(exchange)
                if exchange.call.kind == "tool":
                    answer = await self._questioner.confirm(exchange, answer, tell)
                if exchange.operation.mcp and not answer.is_wire:
                    answer.reply = as_mcp(exchange, answer)
            except NoAnswer as reason:
                passes[name] = exchange.run.journal.redactor.text(str(reason))
                continue
            if answer.note:
                answer.note = exchange.run.journal.redactor.text(answer.note)
                log.warning("%s", answer.note)
            elif name == "stubbed" and passes.keys() - {"recorded"}:
                answer.note = "\n".join(f"{source}: {why}" for source, why in passes.items() if source != "recorded")
            if name != "recorded" and answer.source != "recorded" and (playback := exchange.run.playback):
                really_ran = name in ("live", "sandbox", "agent")
                playback.note_unrecorded(exchange.call, exchange.operation, answer.reply, stands_in=really_ran)
            return answer
        raise refusal_for(exchange, passes)
