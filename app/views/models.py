"""Sessions, calls and diffs, field by field. `--json` prints them, and the text reports are made from them."""

from typing import Any

from ...experiments.actions import Divergence
from ...experiments.models import ResultModel

Message = dict[str, Any]
"""A message, in the form of OpenAI's chat API."""


class SessionProblem(ResultModel):
    """One thing that went wrong in a session, with the calls that it happened to."""

    problem: str
    """`miss`, `refused`, `status N`, `error`, `reply incomplete`, `abandoned` or `no reply`."""
    calls: list[int]


class SessionView(ResultModel):
    """A session's labels and size."""

    name: str
    mode: str
    """The mode that it ran in, or `import`."""
    task: str | None
    family: str
    trial: Any
    """Its trial, as an import numbered or named it."""
    tags: dict[str, Any]
    recording: str | None
    """The session that this one is a run of."""
    outcome: Any
    """Its outcome, as it was logged, labelled or judged."""
    overruled: str | None = None
    """The verdict that its outcome stands in place of. It is set on a page of the API."""
    propensity: float | None
    """The chance with which it was assigned the configuration in its tag `config`."""
    exit_status: int | None
    call_count: int
    started: str
    """When it started, in ISO 8601."""
    is_open: bool
    """Whether it has not ended, or its process was killed."""
    problems: list[SessionProblem]


class SessionTotals(SessionView):
    """A session with its totals. A page of a very long session leaves them out."""

    cost: float | None = None
    """Its cost in US dollars at list price. Null if a price is unknown."""
    latency: float = 0
    """The seconds spent waiting for calls through Elsewise."""


class TokenCounts(ResultModel):
    """A model call's tokens, cached and reasoning ones included."""

    input: int
    output: int


class TokenDetails(ResultModel):
    """The parts of those tokens that are priced apart."""

    cache_read: int
    cache_write: int
    reasoning: int


class CallView(ResultModel):
    """One call. A model call has `new_messages` and `message`, and any other has `arguments`."""

    number: int
    """Its place in its session, from 1."""
    kind: str
    """`model` or `tool`."""
    tool: str | None
    effect: str
    """`pure`, `read` or `write`."""
    declared: bool
    """Whether a policy states its effect. If none does, it counts as a write."""
    source: str
    """Where its answer came from, such as `live`, `recorded` or `rejected`."""
    accuracy: float | str | None
    """How often an invented answer's source was right in the backtest, or `unmeasured`."""
    state: str
    """`complete`, `incomplete`, `aborted`, `unknown` or `unanswered`."""
    door: str
    """How it reached Elsewise."""
    failed: bool
    repeated: bool
    """Whether its recorded reply had been served before."""
    lost: str | None
    """The source whose answer a fault kept from the agent."""
    took_effect: bool | None
    """Whether it changed the run's world, which outside `record` is not the real one. Null if nobody knows."""
    consequence: str | None
    """For a write, whether and where it took effect, in plain words."""
    problem: str | None
    """What went wrong with it, as in its session's `problems`."""
    note: str | None
    """Why it was refused, or what was odd about it."""
    model: str | None
    status: int | None
    usage: TokenCounts | None
    usage_details: TokenDetails | None
    cost: float | None
    """Its cost in US dollars at list price."""
    latency: float
    """How long it took, in seconds."""
    began: float
    """The seconds from the start of its session's first call to its own."""
    upstream: str
    method: str
    path: str
    """Its path below the upstream's address, with its query."""
    mcp_method: Any
    streamed: bool
    asked_as: str | None
    """The name under which a model asked for it."""
    ask_id: str | None
    """The id that the model gave it."""
    result: Any = None
    """A tool's reply, or a model's error."""
    arguments: Any = None
    new_messages: list[Message] = []
    """The turns of its request that no earlier call had."""
    message: Message | None = None
    """What the model replied."""
    step: int = 0
    """How many model calls there have been, this one included. It is set on a page of the API."""


class SnapshotView(ResultModel):
    """What it takes to run a session's task again."""

    hash: str
    """The hash of its content."""
    input: str | None
    user_turns: list[str]
    clock: float
    """The time that the agent was given, in seconds since 1970."""
    seed: int
    models: list[str]
    commit: str | None
    dirty: bool
    """Whether the agent's repository had uncommitted changes."""
    verifiers: dict[str, Any]
    states: dict[str, str]
    """For each replica, the digest of its state at the start."""
    ending: str
    """`finished`, `crashed` or `abandoned`."""


class SessionDetail(SessionTotals):
    """A whole session."""

    command: list[str] | None
    snapshot: SnapshotView
    tools: list[dict[str, Any]]
    """The definitions that its model was offered, in the form of OpenAI's chat API."""
    calls: list[CallView]
    last_messages: list[Message]
    """At the end of an imported transcript, the messages that no model answered."""


class HeldWrite(ResultModel):
    """A write that was not sent to the real system."""

    number: int
    call: str
    """Its tool, its target and its whole body."""
    source: str
    took_effect: bool | None
    consequence: str | None
    problem: str | None


class SessionPage(SessionTotals):
    """A session with some of its calls."""

    calls: list[CallView]
    would_have_done: list[HeldWrite]
    """From the whole session, refused and failed ones too. A retry under one idempotency key is left out."""
    writes: list[int]
    """The numbers of all the session's writes."""
    last_messages: list[Message]
    """The messages that no model answered, at the end of an imported transcript. Only the last page has them."""


class RawMessage(ResultModel):
    """A request or a reply, as it is stored."""

    line: str
    """The method and path, or the status."""
    headers: list[list[str]]
    body: str


class RawCall(ResultModel):
    """One call's exchange, as it is stored."""

    request: RawMessage
    reply: RawMessage | None


class FieldChange(ResultModel):
    """One field that differs, with an excerpt of each side."""

    field: str
    before: str
    after: str
    whole: list[str] | None = None
    """Both sides uncut. It is left out where the excerpts show all."""


class CallGist(ResultModel):
    """One side of a row: a call in a few words, and what it sent and got."""

    text: str
    note: str | None
    sent: str
    """A tool's arguments, whole. It is empty for a model."""
    got: str
    """A tool's result, or what a model said and asked for, whole."""
    took_effect: bool | None
    consequence: str | None
    problem: str | None


class DiffRow(ResultModel):
    """A call of each session side by side, or a call that only one of them made."""

    a: int | None
    """Its number in the first session."""
    b: int | None
    """Its number in the second session."""
    call: str
    change: str
    """`same`, `request differs`, `reply differs`, `only in a` or `only in b`."""
    sources: list[str | None]
    sides: list[CallGist | None]
    differences: list[FieldChange]


class RunEnding(ResultModel):
    """What a run came to."""

    outcome: str | None
    """As it was logged or labelled, or else as an experiment last judged it. Null if it has none."""
    reasons: list[str]
    """Why an experiment judged it so. An outcome that came with the session has none."""


class SessionDiff(ResultModel):
    """Two sessions with their calls aligned."""

    a: SessionTotals
    b: SessionTotals
    swapped: list[FieldChange]
    """What the two runs were given differently, such as the model, the prompt or a fault."""
    outcomes: list[RunEnding]
    """That of the first session, and that of the second."""
    first_divergence: DiffRow | None
    """The first tool call that differs, or if none does, the first other call."""
    divergence: Divergence | None
    """That tool call, as an experiment's result describes it. Null if the tool calls agree."""
    cost_change: float | None
    """The change in cost from the first to the second, in US dollars."""
    latency_change: float
    """The change in latency from the first to the second, in seconds."""
    calls: list[DiffRow]
    """The rows from `offset` on: all of them, unless a limit was given."""
    offset: int
    """How many rows come before those of `calls`."""
    row_count: int
    """How many rows there are in all."""
    parting_row: int | None
    """The place of the row at which the runs part, from 0. Null if no row differs."""
    agree_until_then: bool
    """Whether the rows before that are all the same. If not, they differ only in calls that are no tool's."""
