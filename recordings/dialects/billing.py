"""What a model's reply says about its own price, beyond the token counts that the store keeps."""

from dataclasses import dataclass, field
from typing import Any

from ..calls import Call
from ..errors import BadRequest
from ..http.messages import header
from ..http.streams import documents
from ..trees import as_count, as_dict, as_text, dicts, dig
from . import request_dialect
from .base import Charge, Document

_WRAPPERS = ("response", "message", "interaction", "metadata")
_TIER_KEYS = ("service_tier", "serviceTier", "trafficType")
_TIER_HEADERS = ("x-amzn-bedrock-service-tier", "x-gemini-service-tier")
_STANDARD = ("auto", "default", "standard", "on_demand", "unspecified", "traffic_type_unspecified")
_TICKS_PER_DOLLAR = 1e10
_US_ONLY_FACTOR = 1.1


@dataclass
class Bill:
    """What one model call is charged for, and on which terms."""

    charges: list[Charge] = field(default_factory=list)
    tier: str = ""
    """The service tier, such as `flex`. It is empty for the standard one."""
    factor: float = 1
    """What the provider multiplies its list prices by, as Anthropic does for inference kept in the US."""
    stated: float | None = None
    """The cost in dollars, where the provider gives it."""
    id: str | None = None
    is_pending: bool = False


def tier_named(value: Any) -> str:
    """Return a service tier's plain name, from any provider's form of it. The standard tier's is empty."""
    name = as_text(as_dict(value).get("type", value)).lower().removeprefix("on_demand_")
    return "" if name in _STANDARD else name


def _dollars(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 1e9 else None


def _stated_cost(usage: Document) -> float | None:
    """Read the cost as xAI, OpenRouter or Perplexity states it. Another's bare `cost` may be in any unit."""
    if ticks := as_count(usage.get("cost_in_usd_ticks")):
        return ticks / _TICKS_PER_DOLLAR
    if "is_byok" not in usage:
        return _dollars(dig(usage, "cost", "total_cost"))
    cost = _dollars(usage.get("cost"))
    # With the user's own key, `cost` is only OpenRouter's fee.
    upstream = _dollars(dig(usage, "cost_details", "upstream_inference_cost")) if usage["is_byok"] else 0
    return None if cost is None or upstream is None else cost + upstream


def _terms(events: list[Document]) -> Document:
    """Gather the fields of a reply and of its usage. A stream has them at its ends, and the later ones hold."""
    terms: Document = {}
    for event in events[:1] + events[-3:]:
        for part in dicts([event, *map(event.get, _WRAPPERS)]):
            for fields in dicts([part, part.get("usage"), part.get("usageMetadata")]):
                terms |= {key: value for key, value in fields.items() if value is not None}
    return terms


def read_bill(call: Call) -> Bill:
    """Read a call's bill from its reply. Where that has no usage, as in an imported span, the call's own counts."""
    counted = [Charge(call.usage)] if call.usage else []
    dialect = request_dialect(call.request) if call.kind == "model" else None
    if dialect is None or call.reply is None:
        return Bill(counted)
    try:
        events = documents(call.reply.body, call.reply.content_type)
    except BadRequest:
        return Bill(counted)
    completion, terms = dialect.completion(events), _terms(events)
    if counted and completion.usage:
        counted = [Charge(completion.usage)] if completion.charges is None else completion.charges
    headers = [header(call.reply.headers, name) for name in _TIER_HEADERS]
    tiers = map(tier_named, filter(None, [terms.get("speed"), *map(terms.get, _TIER_KEYS), *headers]))
    return Bill(
        counted,
        tier=next(filter(None, tiers), ""),
        factor=_US_ONLY_FACTOR if terms.get("inference_geo") == "us" else 1,
        stated=_stated_cost(terms),
        id=completion.id,
        is_pending=completion.is_pending,
    )
