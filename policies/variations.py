"""The changes that the proxy can make to an unchanged agent's traffic."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from .tables import Count, Names, OneOrMore, Table, Variable, check_url


class Stub(Table):
    status: Annotated[int, Field(ge=200, le=599)] = 200
    json_: Any = Field(None, alias="json")
    text: str | None = None
    headers: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Annotated[str, Field(pattern=r"^[^\r\n]*$")]] = {}

    @model_validator(mode="after")
    def _one_body(self) -> Self:
        if self.json_ is not None and self.text is not None:
            raise ValueError("Give json or text, not both.")
        return self


class Fault(Table):
    tool: str
    """A glob, or `model`."""
    kind: Literal["error", "rate_limit", "delay", "cut", "reply", "timeout"]
    occurrence: Annotated[list[Annotated[int, Field(ge=1)]], OneOrMore] = [1]
    always: bool = False
    when: Literal["before", "after"] = "before"
    status: Annotated[int, Field(ge=400, le=599)] | None = None
    seconds: Annotated[float, Field(ge=0, le=86_400)] = 0
    reply: Stub | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.kind == "reply") != (self.reply is not None):
            raise ValueError('kind = "reply" and a reply, such as reply = { json = { ok = false } }, go together.')
        if self.kind == "delay" and not self.seconds:
            raise ValueError("A delay needs seconds.")
        return self


class Context(Table):
    tokens: Annotated[int, Field(gt=0)]
    overflow: Literal["truncate", "summarise"] = "truncate"


class Variation(Table):
    model: str | None = None
    provider: str | None = None
    """A model upstream's name, or an address."""
    api_key_env: Variable | None = None
    replaces: str = "*"
    """For an agent with several models: those whose calls are changed."""
    system: str | None = None
    extend_system: str | None = None
    sampling: dict[str, Any] = {}
    hide_tools: Names = []
    context: Context | None = None
    faults: Annotated[list[Fault], OneOrMore] = []
    fork: Count = 0

    @model_validator(mode="after")
    def _has_a_usable_provider(self) -> Self:
        if self.provider and "://" in self.provider:
            check_url(self.provider)
        return self

    @property
    def rewrites(self) -> list[str]:
        """The keys that change a model's requests."""
        keys = ("model", "provider", "system", "extend_system", "sampling", "hide_tools", "context")
        return [key for key in keys if getattr(self, key) not in (None, [], {})]
