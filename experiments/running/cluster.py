"""Run trials on a Ray cluster. A worker gets a small store of what it needs, and returns one with its run."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stdout
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

from ...proxy.interventions.meter import CapReached, Meter
from ...proxy.runs.escapes import WriteEscaped
from ...recordings.calls import Setup
from ...recordings.errors import ElsewiseError, UsageError, how_to_install
from ...recordings.http.urls import is_loopback
from ...recordings.scratch import scratch_folder
from ...recordings.store.bulk.copying import copy_session
from ...recordings.store.emulations import load_accuracies, save_accuracies
from ...recordings.store.outcomes import begin_round
from ...recordings.store.restrictions import check_raw_export
from ...recordings.store.store import Store
from ..cells import Cell, save_cell
from ..definition.plans import Plan, Trial
from ..verifiers.schema import WrittenTask
from .attempts import Attempt
from .context import ExperimentContext, hidden_sessions, open_context

_RETRIES = 3
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Order:
    """What every trial of one family shares. Ray sends it to each node once."""

    id: str
    plan: Plan
    round_id: int
    evidence: bytes
    """A store with only the real tool calls that answers are borrowed and learned from."""
    ledger: Any
    """The handle of the `_Ledger` that all workers share."""


class _Ledger:
    """What all the workers have spent. It runs as one Ray actor."""

    def __init__(self) -> None:
        self._meter = Meter()

    def add(self, cost: float | None) -> Meter:
        self._meter.add(cost)
        return self._meter


class _WorkersMeter(Meter):
    """A meter that tells the ledger of each payment, and asks it before the next."""

    def __init__(self, ledger: Any) -> None:
        super().__init__()
        self._ledger = ledger

    def add(self, cost: float | None) -> None:
        total: Meter = self._ledger.add.remote(cost).future().result()
        self.spent = total.spent
        self.has_unknown_price = total.has_unknown_price

    @property
    def is_spent(self) -> bool:
        if self.cap is not None:
            self.add(0)
        return super().is_spent


def _packed(fill: Callable[[Store], object]) -> bytes:
    with scratch_folder() as folder:
        with Store(path := folder / "packed.db") as store:
            fill(store)
        return path.read_bytes()


@asynccontextmanager
async def _unpacked(data: bytes) -> AsyncIterator[Store]:
    with scratch_folder() as folder:
        (path := folder / "store.db").write_bytes(data)
        with Store(path) as store:
            yield store


class _Worker:
    """Runs trials in one of Ray's processes. It keeps its context between them, so that rules are learned once."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._stack = AsyncExitStack()
        self._order_id = None

    async def run(
        self, order: Order, trial: Trial, snapshots: bytes, allowance: float | None
    ) -> tuple[list[Cell], bytes]:
        if order.id != self._order_id:
            await self._stack.aclose()
            store = await self._stack.enter_async_context(_unpacked(order.evidence))
            plan = replace(order.plan, config=order.plan.config.model_copy(update={"store": store.path}))
            self._context = await self._stack.enter_async_context(
                open_context(plan, store, order.round_id, os.environ, _WorkersMeter(order.ledger))
            )
            self._order_id = order.id
        self._context.meter.cap = allowance
        async with _unpacked(snapshots) as store:
            plan = replace(order.plan, config=order.plan.config.model_copy(update={"store": store.path}))
            given = {session.name for session in store.sessions()}
            try:
                cells = await Attempt(replace(self._context, plan=plan, store=store), trial).cells()
            except CapReached:
                cells = []
            runs = [session for session in store.sessions() if session.recording and session.name not in given]
            return cells, _packed(lambda result: [copy_session(store, run, result) for run in runs])


_worker: list[_Worker] = []


def _work(*arguments: Any) -> tuple[list[Cell], bytes]:
    if not _worker:
        _worker.append(_Worker())
    return _worker[0].loop.run_until_complete(_worker[0].run(*arguments))


class Cluster:
    """Sends trials to a Ray cluster, and stores what comes back."""

    def __init__(self, context: ExperimentContext, ray: Any) -> None:
        self._context = context
        self._ray = ray
        self._remote = ray.remote(max_retries=_RETRIES, num_cpus=1, scheduling_strategy="SPREAD")(_work)
        self._orders: dict[str, Any] = {}
        self._ledger = ray.remote(num_cpus=0)(_Ledger).remote()
        self._counted = 0.0
        """How much of the ledger this process's own meter has."""
        self.width = max(1, int(ray.cluster_resources().get("CPU", 1)))

    async def cells(self, trial: Trial) -> list[Cell]:
        """Run a trial on a worker, and store its run and its cells.

        Only this process writes to the user's store, a run with its cells, so a retry adds nothing twice.
        """
        context = self._context
        meter = context.meter
        allowance = None if meter.cap is None else meter.cap - (meter.spent - self._counted)
        order = self._order(trial.task.family)
        snapshots = _packed(lambda store: self._add_snapshots(store, trial))
        task = self._remote.remote(order, trial, snapshots, allowance)
        try:
            cells, result = await task
            await self._count_spending()
        except asyncio.CancelledError:
            self._ray.cancel(task, force=True)
            raise
        except self._ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), WriteEscaped):
                raise cause from None
            raise ElsewiseError(
                f"Ray could not run {trial.task.name!r}: {error} The same command goes on from here."
            ) from None
        async with _unpacked(result) as runs:
            with context.store.transaction():
                names = {run.name: copy_session(runs, run, context.store).name for run in runs.sessions()}
                for cell in cells:
                    cell.session = names.get(cell.session or "", cell.session)
                    save_cell(context.store, context.round_id, cell)
        return cells

    async def _count_spending(self) -> None:
        total: Meter = await self._ledger.add.remote(0)
        new = max(0, total.spent - self._counted)
        self._counted += new
        self._context.meter.add(None if total.has_unknown_price else new)

    def _add_snapshots(self, store: Store, trial: Trial) -> None:
        source = self._context.store
        drafted = self._context.plan.drafts.get((trial.task.family, trial.task.name))
        reference = drafted.verify.reference if drafted and drafted.verify else None
        for name in {trial.task.recording, trial.logged, reference} - {None}:
            copy_session(source, source.session(name or ""), store)
        save_accuracies(store, trial.task.family, load_accuracies(source, trial.task.family))
        begin_round(store, "", "", {}, number=self._context.round_id)

    def _order(self, family: str) -> Any:
        context = self._context
        plan = context.plan

        def add_evidence(store: Store) -> None:
            hidden = hidden_sessions(plan, context.store)
            may_invent = any(tool.on_miss for tool in plan.config.tools.values())
            may_invent |= any(task.mode not in ("replay", "stepwise") for task in plan.tasks)
            if not may_invent:
                return
            for session, _ in reversed(list(context.store.real_sessions(family))):
                if session.origin not in hidden:
                    copy_session(context.store, session, store, tool_calls_only=True, last_turns=[], setup=Setup())

        if family not in self._orders:
            experiment = plan.experiment.model_copy(update={"tasks": {}, "isolate": False})
            modes = {task.mode: replace(task, logged=[], written=WrittenTask()) for task in plan.tasks}
            config = plan.config.with_simulator_sources()
            shared = replace(plan, experiment=experiment, config=config, tasks=list(modes.values()))
            order = Order(uuid4().hex, shared, context.round_id, _packed(add_evidence), self._ledger)
            self._orders[family] = self._ray.put(order)
        return self._orders[family]


def _knock(address: str, own_host: str) -> None:
    """Check that something listens at the address, since Ray itself would go on trying for minutes.

    Ray takes loopback for this node's own address, so this does too.
    """
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.hostname and parts.port:
        host = own_host if is_loopback(parts.hostname) and not parts.scheme else parts.hostname
        socket.create_connection((host, parts.port), timeout=_CONNECT_SECONDS).close()


@asynccontextmanager
async def connected(context: ExperimentContext, address: str) -> AsyncIterator[Cluster]:
    check_raw_export(context.store)
    try:
        import ray  # pyright: ignore[reportMissingImports]
    except ImportError:
        raise UsageError(f"--ray needs Ray. {how_to_install('ray')}") from None
    try:
        _knock(address, ray.util.get_node_ip_address())
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise UsageError(f"No Ray cluster answers at {address}: {error}") from None
    try:
        with redirect_stdout(sys.stderr):  # Ray prints a worker's death, which must not spoil a result
            yield Cluster(context, ray)
    finally:
        ray.shutdown()
