"""A session's model calls read back as conversations. Each request repeats the turns before it; these do not."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..calls import Call
from ..dialects import Completion, Dialect, Turn, read_reply, request_dialect
from ..dialects.editors import EDITORS
from ..trees import as_dict, canonical, dicts
from .appended import OpenList


def dialect_of(call: Call) -> Dialect | None:
    return request_dialect(call.request) if call.kind == "model" else None


def completion_of(call: Call) -> Completion:
    dialect = dialect_of(call)
    return read_reply(dialect, call.request, call.reply) if dialect and call.reply else Completion()


def _essence(turn: Turn) -> str:
    return canonical(turn.essence())


def _outline(turn: Turn) -> list[str]:
    return [turn.role, *(tool_call.name for tool_call in turn.tool_calls)]


@dataclass(eq=False)
class Conversation:
    """The turns of one conversation with a model, each kept once."""

    turns: list[Turn] = field(default_factory=list)
    calls: dict[int, Call] = field(default_factory=dict)
    """The call that produced each of the model's turns, by position."""
    tools: list[dict] = field(default_factory=list)
    model: str | None = None
    asked: int = 0
    """How many turns the latest request had. The model's reply, if it gave one, is the next."""
    _as_repeated: list[Turn] = field(default_factory=list)
    _essences: list[str] = field(default_factory=list)

    @property
    def essences(self) -> list[str]:
        """Each turn as the agent repeats it. They are worked out late, since a request that only adds needs none."""
        self._essences += map(_essence, self._as_repeated[len(self._essences) :])
        return self._essences

    def extend(self, turns: list[Turn]) -> None:
        self.turns += turns
        self._as_repeated += turns

    def is_answer_in(self, later: list[Turn]) -> bool:
        """Whether the turns that follow the latest request's begin with the model's reply, in any words."""
        if len(self.turns) == self.asked:
            return True
        return bool(later) and _outline(later[0]) == _outline(self.turns[-1])

    def go_on(self, later: list[Turn]) -> list[Turn]:
        """Add the turns that follow the latest request's, and return those that are new. A reworded reply is new."""
        has_reply = len(self.turns) > self.asked
        is_repeated = False
        if has_reply:
            reply = self._as_repeated.pop()
            is_repeated = later[0] == reply or _essence(later[0]) == _essence(reply)
            del self._essences[len(self._as_repeated) :]
            self._as_repeated.append(later[0])
        self.extend(later[has_reply:])
        return later[is_repeated:]


@dataclass(frozen=True)
class Step:
    """One model call, seen as what it added to its conversation."""

    call: Call
    conversation: Conversation
    new_turns: list[Turn]
    """What the request added."""
    completion: Completion
    asked: int
    """How many turns its conversation had, with those."""
    is_appended: bool
    """Whether its request's body is known to differ from the one before it by those turns alone."""


class _Threads:
    """Sorts model calls into conversations."""

    def __init__(self) -> None:
        self._conversations: list[Conversation] = []
        self._by_opening: dict[tuple[int, str], list[int]] = defaultdict(list)
        """Places in that list, by the position and essence of the last turn of each one's first request."""
        self._by_response_id: dict[str | None, Conversation] = {}
        self._latest: tuple[Conversation, Dialect, OpenList] | None = None
        """The last call's conversation and request, where the next may only add to them."""

    def step(self, call: Call, dialect: Dialect) -> Step:
        appended = self._appended(call, dialect)
        conversation, new_turns = appended or self._placed(call, dialect)
        completion = completion_of(call)
        conversation.asked = len(conversation.turns)
        if conversation.turns and (completion.text or completion.tool_calls):
            conversation.calls[conversation.asked] = call
            conversation.extend([completion.turn])
            self._by_response_id[completion.id] = conversation
        conversation.model = call.model or conversation.model
        return Step(call, conversation, new_turns, completion, conversation.asked, appended is not None)

    def _appended(self, call: Call, dialect: Dialect) -> tuple[Conversation, list[Turn]] | None:
        """Take in a request that is the last one with more turns, without parsing the rest of it."""
        if self._latest is None or self._latest[1] is not dialect:
            return None
        conversation, _, request = self._latest
        if (grown := request.grown_to(call.request.body)) is None:
            return None
        turns = EDITORS[dialect].turns(dicts(grown[1]))
        if not conversation.is_answer_in(turns):
            return None
        self._latest = conversation, dialect, grown[0]
        return conversation, conversation.go_on(turns)

    def _placed(self, call: Call, dialect: Dialect) -> tuple[Conversation, list[Turn]]:
        """Take in any request. Return the conversation that it continues or begins, and its new turns."""
        body = as_dict(call.request.content.value)
        turns = dialect.turns(body)
        self._latest = None
        if conversation := self._by_response_id.get(dialect.previous_id(body)):
            conversation.extend(new_turns := [turn for turn in turns if turn.role != "system"])
        else:
            conversation = self._continued(turns) or Conversation()
            if turns and not conversation.turns:
                self._by_opening[len(turns) - 1, _essence(turns[-1])].append(len(self._conversations))
                self._conversations.append(conversation)
            new_turns = conversation.go_on(turns[conversation.asked :])
            editor = EDITORS.get(dialect)
            if editor and (request := OpenList.of(call.request.body, editor.key, body.get(editor.key))):
                self._latest = conversation, dialect, request
        conversation.tools = dialect.tools(body) or conversation.tools
        return conversation, new_turns

    def _continued(self, turns: list[Turn]) -> Conversation | None:
        """Find the latest conversation that a request repeats, or else one whose last reply it has in other words."""
        essences = list(map(_essence, turns))
        reworded = None
        places = [place for turn in enumerate(essences) for place in self._by_opening.get(turn, ())]
        for each in (self._conversations[place] for place in sorted(places, reverse=True)):
            if each.essences == essences[: len(each.essences)]:
                return each
            is_alike = not reworded and each.essences[: each.asked] == essences[: each.asked]
            if is_alike and each.is_answer_in(turns[each.asked :]):
                reworded = each
        return reworded


def steps(calls: list[Call]) -> Iterator[Step]:
    """Yield a step for each model call, in the conversation that it continues or begins."""
    threads = _Threads()
    for call in calls:
        if dialect := dialect_of(call):
            yield threads.step(call, dialect)
