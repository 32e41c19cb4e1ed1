"""What must be true of a reply before the agent may see it."""

from ..policies.unguarded import lines_to_add
from ..recordings.dialects import Completion, read_reply
from ..recordings.messages import Reply, header
from ..recordings.trees import as_dict
from .addresses import Links
from .exchange import Exchange
from .refusals import FORBIDDEN, Refusal
from .run import now


class Judge:
    """For one call. In record mode it withholds nothing, and only notes what the model asked for."""

    def __init__(self, exchange: Exchange) -> None:
        self._run, self._call, self._dialect = exchange.run, exchange.call, exchange.operation.dialect
        self._asks_passed = 0
        self.is_strict = self._run.policy.mode != "record"
        self.completion: Completion | None = None

    def read(self, reply: Reply | None) -> None:
        if self._dialect and reply:
            key = "completion", self._dialect, len(reply.chunks)
            if key not in reply.memo:
                reply.memo[key] = read_reply(self._dialect, self._call.request, reply)
            self.completion = reply.memo[key]

    def may_refuse_asks(self) -> bool:
        """Whether the request offers the model a tool that it would not be allowed to ask for."""
        if self._dialect is None or not self.is_strict:
            return False
        offered = self._dialect.tools(as_dict(self._call.request.content.value))
        return bool(self._run.guard.unguarded(tool["function"]["name"] for tool in offered))

    def check_asks(self, reply: Reply | None) -> Refusal | None:
        """Given a reply so far. Asks that pass are noted, to be tied to the calls that follow."""
        self.read(reply)
        if self.completion is None or not (asks := self.completion.asks[self._asks_passed :]):
            return None
        names = [ask.name for ask in asks]
        if self.is_strict and (unguarded := self._run.guard.unguarded(names)):
            message = (
                f"The model's reply is withheld: it asks for {', '.join(unguarded)}, which the agent would run in its "
                f"own process, where Elsewise cannot hold back an effect.\n{lines_to_add(unguarded)}"
            )
            return Refusal(FORBIDDEN, "elsewise_unguarded_tool", message, {"unguarded_tools": unguarded})
        self._asks_passed += len(asks)
        self._call.ended = now()
        self._run.asked_for.update(names)
        self._run.journal.asked(self._call, asks)
        return None

    def check_redirect(self, reply: Reply, links: Links) -> Refusal | None:
        location = header(reply.headers, "location")
        is_risky = self._call.effect == "write" or self._call.kind == "model"
        if not (self.is_strict and is_risky and 300 <= reply.status < 400 and location) or links.on_proxy(location):
            return None
        message = (
            f"The reply to {self._call.request} redirects to {location.partition('?')[0]}, which no upstream covers, "
            "so the follow-up would escape the policy. Add an upstream with that address."
        )
        return Refusal(FORBIDDEN, "elsewise_redirect", self._run.journal.redactor.text(message))
