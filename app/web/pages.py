"""What the API's routes give, where that is more than a command's result."""

from typing import Any

from ...experiments.models import ResultModel
from ...experiments.results.models import OutcomeTable
from ...experiments.trust.models import TrustMap
from ...experiments.trust.scores import BacktestScores, ToolAccuracy
from ..views.models import SessionView
from ..views.world import WorldView


class ListedSession(SessionView):
    """A session in the list."""

    input: str
    """The start of what it was asked to do."""
    model: str
    """The models that it called."""


class SessionList(ResultModel):
    """A page of sessions, newest first."""

    total: int
    """How many match, on all pages."""
    sessions: list[ListedSession]
    store: str | None
    """The store's path while it has no sessions, for a token that is not limited to families."""


class RoundView(ResultModel):
    """One execution of an experiment."""

    id: int
    name: str
    started: float
    """When it started, in seconds since 1970."""
    ended: float | None
    spent: float | None
    """What it cost, in US dollars."""
    configs: list[str]
    changes: dict[str, str]
    """What each configuration changes, in words."""
    runs: int
    """How many runs have been judged."""
    undetermined: int


class ExperimentList(ResultModel):
    """The rounds that have been run, newest first, and the experiments that can be."""

    rounds: list[RoundView]
    files: list[str]
    """The names that `POST /api/experiments` takes."""


class ExperimentPage(OutcomeTable):
    """A round's result, with its report."""

    sections: list[dict[str, Any]]
    """The report's sections. Each has a `heading`, a table as `rows` with its header first, and `lines`."""


class DrawnResult(ResultModel):
    """A round's page, as the web app and the HTML report both draw it."""

    page: list[Any]
    """An element is its tag, its attributes and then its children, which are elements or text."""


class TrustPage(TrustMap):
    """The trust map, with the last backtest."""

    backtest: list[ToolAccuracy]
    scores: list[BacktestScores]
    """For each family, the table that `elsewise backtest` prints, with each tool as it was last measured."""


class SampledWorld(WorldView):
    """What a large family's latest sessions show, until it has been learned whole."""

    sessions_in_family: int
    """How many real sessions there are to read, with or without tool calls."""
