"""The routes for sessions, their calls and their differences."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from ....experiments.feedback.history import present_outcome
from ....policies.catalog import Catalog
from ....recordings.errors import BadRequest
from ....recordings.store.restrictions import check_raw_api
from ....recordings.store.search import models_of, search
from ....recordings.trees import shorten
from ...views import sessions as views
from ...views.diff import diff_view
from ...views.inputs import inputs, matching
from ...views.models import RawCall, SessionDiff, SessionPage, SessionView
from .. import bodies
from ..pages import ListedSession, SessionList
from .base import RouteContext, route

ViewT = TypeVar("ViewT", bound=SessionView)


def _with_verdict(context: RouteContext, view: ViewT) -> ViewT:
    """Fill in the outcome of an experiment's run, which is in its cell and not in its session."""
    view.outcome, view.overruled = present_outcome(context.store, view.name, view.outcome)
    return view


@route("GET", "/sessions")
def list_sessions(context: RouteContext, given: bodies.Search) -> SessionList:
    """List sessions, newest first. Each word of `q` is looked for in names, tasks, tags and inputs."""
    store, families = context.store, context.rights.families
    context.rights.check(*filter(None, [given.family]))
    filters = given.model_dump(include={"family", "mode", "task", "recording"}, exclude_none=True)
    choose = partial(matching, store, given.q) if given.q.strip() else None
    total, found = search(store, choose, filters, families, given.limit, given.offset)
    asked = inputs(store, [session.id or 0 for session, _ in found])
    listed = [
        ListedSession(
            **dict(_with_verdict(context, view)),
            input=shorten("".join(asked.get(session.id or 0, [])[-1:]), 200),
            model=", ".join(models_of(store, session.name)),
        )
        for (session, _), view in zip(found, views.listed_views(store, found), strict=True)
    ]
    is_empty = not (total or choose or filters) and families is None
    return SessionList(total=total, sessions=listed, store=str(store.path.absolute()) if is_empty else None)


@route("GET", "/sessions/{name}")
def show_session(context: RouteContext, given: bodies.PageOfSession) -> SessionPage:
    """Return a session, with a page of its calls."""
    session = context.session(given.name)
    recorded = session, context.store.calls(session)
    view = views.page_view(Catalog(context.config), recorded, given.offset, given.offset + given.limit)
    return _with_verdict(context, view)


@route("GET", "/sessions/{name}/calls/{number}")
def show_call(context: RouteContext, given: bodies.OneCall) -> RawCall:
    """Return one call's raw exchange, as it is stored."""
    check_raw_api(context.store)
    calls = context.store.calls(context.session(given.name))
    if not 1 <= given.number <= len(calls):
        raise BadRequest(f"number: The session has {len(calls)} calls.", 404)
    return views.raw_view(calls[given.number - 1])


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Keep the garbage collector from scanning a request's many objects, which are freed without it at the end."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@route("GET", "/diff")
@_collector_paused()
def diff_sessions(context: RouteContext, given: bodies.Pair) -> SessionDiff:
    """Align two sessions' calls, with the first divergence and the differences by field."""
    pair = [(session, context.store.calls(session)) for session in map(context.session, (given.a, given.b))]
    return diff_view(Catalog(context.config), pair[0], pair[1], context.store, given.limit)
