"""The keys of elsewise.toml."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from ..recordings.calls import Effect, Kind
from ..recordings.credentials import RedactionRules
from ..recordings.masks import Mask
from ..recordings.prices import Price, Prices
from .rules import Rule

MissSource = Literal["function", "borrowed", "derived", "emulated", "stubbed", "live"]


def check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"\s", url):
        raise ValueError("It must be an address that begins with http:// or https://.")
    if parts.username is not None or parts.query or parts.fragment:
        raise ValueError("It cannot hold a login, a query or a fragment. Let the agent send those.")
    return url.rstrip("/")


def _regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}.") from None


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("It must be the name of an environment variable, such as BILLING_URL, and not its value.")
    return name


def _function_reference(reference: str) -> str:
    if not re.fullmatch(r".+:\w+", reference):
        raise ValueError('Write it as "FILE.py:NAME" or "MODULE:NAME".')
    return reference


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"It is not a JSON Schema: {error.message}.") from None
    return schema


def _parsed_by(parse: Callable[[str], Any]) -> PlainValidator:
    def validate(value: Any) -> Any:
        if not isinstance(value, str):
            raise ValueError("It must be a string in quotes.")
        return parse(value)

    return PlainValidator(validate)


_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Names = Annotated[list[str], _OneOrMore]
_Url = Annotated[str, AfterValidator(check_url)]
_Variable = Annotated[str, AfterValidator(_variable_name)]
_Regex = Annotated[re.Pattern[str], _parsed_by(_regex)]
_Masks = Annotated[list[Annotated[Mask, _parsed_by(Mask.parse)]], _OneOrMore]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Upstream(Table):
    url: _Url | None = None
    kind: Kind = "tool"
    env: _Variable | None = None
    safe_methods: bool = False
    ignore: _Masks = []
    failure: _Regex | None = None
    match_headers: _Names = []
    share: bool = False
    trust_annotations: bool = False
    ca_file: Annotated[Path, Field(strict=False)] | None = None
    sign: Literal["aws"] | None = None
    timeout: _Positive = 600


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


class Tool(Table):
    upstream: str | None = None
    match: Annotated[list[Annotated[Rule, _parsed_by(Rule.parse)]], _OneOrMore] = []
    effect: Effect | None = None
    on_miss: Annotated[list[MissSource], _OneOrMore] | None = None
    stub: Stub | None = None
    ignore: _Masks = []
    failure: _Regex | None = None
    via: _Names = []
    allow_in_process: bool = False
    description: str | None = None
    function: Annotated[str, AfterValidator(_function_reference)] | None = None
    reply_schema: Annotated[dict[str, Any], AfterValidator(_json_schema)] | None = None
    min_accuracy: _Share | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.match and self.upstream is None:
            raise ValueError('It has a match, so it needs upstream = "NAME" too.')
        if "live" in (self.on_miss or []) and self.effect in ("write", None):
            raise ValueError(
                'on_miss has "live", but this tool counts as a write, and only record mode sends writes. '
                'Remove "live", or set effect = "read" if it changes nothing.'
            )
        return self


class Emulator(Table):
    base_url: _Url
    model: str
    api_key_env: _Variable | None = None
    timeout: _Positive = 60
    max_prompt_tokens: Annotated[int, Field(gt=0)] = 6000
    max_cost: _Dollars = 5


class Redact(Table):
    patterns: Annotated[list[_Regex], _OneOrMore] = []
    names: _Names = []
    keep: _Names = []


class PriceOverride(Table):
    input: _Dollars
    output: _Dollars
    cache_read: _Dollars | None = None
    cache_write: _Dollars | None = None


class Config(Table):
    store: Annotated[Path, Field(strict=False)] = Path("elsewise.db")
    max_body_mib: _Positive = 64
    allow_in_process: _Names = []
    min_accuracy: _Share = 0
    presets: Annotated[list[Literal["stripe", "slack", "github"]], _OneOrMore] = []
    upstreams: dict[str, Upstream] = {}
    tools: dict[str, Tool] = {}
    emulator: Emulator | None = None
    redact: Redact = Redact()
    prices: dict[str, PriceOverride] = {}

    @property
    def max_body(self) -> int:
        return int(self.max_body_mib * 2**20)

    def redaction_rules(self) -> RedactionRules:
        names, keep = (frozenset(map(str.lower, names)) for names in (self.redact.names, self.redact.keep))
        return RedactionRules(tuple(self.redact.patterns), names, keep)

    def price_list(self) -> Prices:
        return Prices({model: Price(**price.model_dump()) for model, price in self.prices.items()})
