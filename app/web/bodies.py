"""What the API's routes take. Paths, queries and bodies are checked alike, as one object."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, model_validator

from ...experiments.definition.schema import Mode
from ...policies.config.tables import Count, Dollars, Names, OneOrMore
from ...policies.config.variations import Context, Fault
from ...recordings.outcomes import Outcome

Number = Annotated[int, Field(ge=0, lt=2**53)]
Limit = Annotated[int, Field(ge=1, le=1000)]
Name = Annotated[str, Field(min_length=1, max_length=500, pattern=r"^[^\x00]*$")]
Text = Annotated[str, Field(max_length=100_000)]


class Input(BaseModel):
    """What a route takes. An unknown field is an error."""

    model_config = ConfigDict(extra="forbid")


class Page(Input):
    """Which part of a list to return."""

    limit: Limit = 50
    offset: Number = 0


class Search(Page):
    """The text and the filters that sessions must match."""

    q: Annotated[str, Field(max_length=500)] = ""
    family: Name | None = None
    mode: Name | None = None
    task: Name | None = None
    recording: Name | None = None


class OneSession(Input):
    """A session, by its name."""

    name: Name


class PageOfSession(OneSession, Page):
    """A session, and which of its calls to return."""


class OneCall(OneSession):
    """A call, by its session and its number there."""

    number: Number


class Label(OneSession):
    """An outcome, a reversal or a correction to attach to a session."""

    outcome: Outcome | bool | None = None
    reversed: bool | None = None
    corrected: bool | None = None
    clear_outcome: bool = False

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        if self.clear_outcome and self.outcome is not None:
            raise ValueError("Give outcome or clear_outcome, not both.")
        return self


class Pair(Input):
    """Two sessions to compare, by their names. A `limit` gives only so many rows, from where the runs part."""

    a: Name
    b: Name
    limit: Limit | None = None


class Numbered(Input):
    """A round, a run or a rehearsal, by its number."""

    id: Number


class OneJob(Input):
    """A job, by its id."""

    id: Name


class OfFamily(Input):
    """A family to limit the result to, if any."""

    family: Name | None = None


class OfWorld(OfFamily):
    """A family, and whether a sample of its sessions will do where all would be slow to learn."""

    may_sample: bool = False


class Swap(Input):
    """One change. None of these can name a command, an address or a variable."""

    model: Name | None = None
    provider: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    system: Text | None = None
    extend_system: Text | None = None
    sampling: (
        dict[
            Literal["temperature", "top_p", "top_k", "max_tokens", "seed"],
            int | Annotated[float, Field(allow_inf_nan=False)],
        ]
        | None
    ) = None
    hide_tools: Names | None = None
    context: Context | None = None
    faults: Annotated[list[Fault], OneOrMore] | None = None
    commit: Name | None = None
    fork: Count | None = None

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        keys = self.changes().keys() - {"fork"}
        if len(keys) != 1 and keys != {"model", "provider"} and not (self.fork and not keys):
            raise ValueError("It must change exactly one thing, such as model. It may also have fork.")
        return self

    def changes(self) -> dict[str, Any]:
        given = self.model_dump(mode="json", by_alias=True, exclude_unset=True)
        return {key: value for key, value in given.items() if value not in (None, [], {})}


class Counterfactual(Input):
    """A swap to try on a session, and how to run it."""

    session: Annotated[Name, Field(validation_alias=AliasChoices("session", "base_session", "base"))]
    swap: Swap
    dry_run: bool = False
    background: bool = False
    mode: Mode | None = None
    trials: Annotated[int, Field(ge=1, le=20)] = 1
    max_cost: Dollars | None = None

    def settings(self) -> dict[str, Any]:
        return self.model_dump(include={"mode", "trials", "max_cost"}, exclude_none=True)


class ExperimentFile(Input):
    """One of the files under `ui.experiments`, by its name without the suffix."""

    name: Name


def _trimmed(name: str) -> str:
    if not name.strip():
        raise ValueError("It must not be blank.")
    return name.strip()


class Reviewer(Input):
    """The name of whoever is reviewing."""

    reviewer: Annotated[Name, AfterValidator(_trimmed)]


class Score(Numbered, Reviewer):
    """A reviewer's score for one run."""

    outcome: Outcome
    rubric: dict[Name, bool] = {}
    note: Text = ""


class Settlement(Numbered, Reviewer):
    """The outcome that settles a dispute over a run."""

    outcome: Outcome
    use_as_outcome: bool = True
    replaces: Number | None = None
