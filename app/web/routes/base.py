"""What a route is, and what it works with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, get_args, get_type_hints

from ....experiments.models import ResultModel
from ....policies.config.schema import Config
from ....recordings.calls import Session
from ....recordings.errors import BadRequest
from ....recordings.redaction.redactor import Redactor
from ....recordings.store.search import all_families
from ....recordings.store.store import Store
from .. import bodies
from ..access import Rights
from ..jobs import BackgroundJob, Jobs
from ..worlds import Worlds


@dataclass(frozen=True)
class RouteContext:
    """What a route works with: the configuration, the store, the jobs, and the caller's rights."""

    config: Config
    store: Store
    rights: Rights
    jobs: Jobs
    environ: Mapping[str, str]
    worlds: Worlds

    def session(self, key: str | int) -> Session:
        """Find a session by name or number. One outside the token's families gets the same 404 as a missing one."""
        session = self.store.find(key) if isinstance(key, str) else self.store.numbered(key)
        if session is None or not self.rights.covers(session.family):
            raise BadRequest(f"There is no session {key!r}.", 404)
        return session

    def redacted(self, value: Any) -> Any:
        return Redactor(self.store.salt, self.config.redaction_rules(), self.environ).value(value)

    def families(self, chosen: str | None = None) -> list[str]:
        """Return the store's families that the token covers, or only the chosen one."""
        self.rights.check(*filter(None, [chosen]))
        return [each for each in all_families(self.store) if self.rights.covers(each) and chosen in (None, each)]


@dataclass(frozen=True)
class Route:
    """One API route: its method and path, the right that it needs, and its handler."""

    method: str
    path: str
    right: str
    handle: Callable[[RouteContext, Any], Any]

    @property
    def takes(self) -> type[bodies.Input]:
        return get_type_hints(self.handle)["given"]

    @property
    def gives(self) -> list[type[ResultModel]]:
        """The typed results that it may answer with."""
        returned = get_type_hints(self.handle)["return"]
        return [each for each in get_args(returned) or [returned] if issubclass(each, ResultModel)]


@dataclass(frozen=True)
class Pending:
    """A job as a route's answer: at once, when it has ended, or as events."""

    job: BackgroundJob
    how: str


ROUTES: list[Route] = []


def route(method: str, path: str, right: str = "read") -> Callable[[Callable[[RouteContext, Any], Any]], None]:
    return lambda handle: ROUTES.append(Route(method, f"/api{path}", right, handle))
