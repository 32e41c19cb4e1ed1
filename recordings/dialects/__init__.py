"""The model APIs that Elsewise can read, and the routes that speak them."""

import re
from functools import lru_cache
from urllib.parse import unquote

from ..errors import BadRequest
from ..http.messages import Reply, Request, decoded_path, header
from ..http.streams import documents
from ..trees import as_dict, as_text, dicts
from .anthropic import Anthropic
from .base import Completion, Dialect, ToolCall, Turn
from .bedrock import Bedrock, usage_in_headers, usage_in_metrics
from .gemini import Gemini
from .hosted import in_model_name
from .interactions import Interactions
from .ollama import Ollama
from .openai_chat import OpenAIChat, chat_message
from .openai_responses import OpenAIResponses
from .other import Other, find_tool_calls, may_hold_tool_calls

__all__ = ["Completion", "Dialect", "ToolCall", "Turn", "chat_message", "may_hold_tool_calls"]

CHAT = OpenAIChat()
RESPONSES = OpenAIResponses()
ANTHROPIC = Anthropic()
GEMINI = Gemini()
BEDROCK = Bedrock()
OLLAMA = Ollama()
INTERACTIONS = Interactions()
OTHER = Other(ANTHROPIC)
DIALECTS = (CHAT, RESPONSES, ANTHROPIC, GEMINI, BEDROCK, OLLAMA, INTERACTIONS, OTHER)

# Inference, embedding, token counting and listing: the routes that change nothing at a provider.
_ROUTES = [
    (method, re.compile(pattern + "/?$"), dialect)
    for method, pattern, dialect in [
        ("POST", r"/chat/completions", CHAT),
        ("POST", r"/responses(/input_tokens|/compact)?", RESPONSES),
        ("GET", r"/responses/[^/]+", RESPONSES),  # how a background response is fetched
        ("POST", r"(^|/v\d\w*|/anthropic)/messages(/count_tokens)?", ANTHROPIC),
        ("POST", r"/publishers/anthropic/models/[^/]+:(rawPredict|streamRawPredict)", ANTHROPIC),
        ("POST", r"/publishers/mistralai/models/[^/]+:(rawPredict|streamRawPredict)", CHAT),
        ("POST", r"(^|/v\d\w*|/locations/[^/]+)/interactions", INTERACTIONS),
        ("GET", r"(^|/v\d\w*|/locations/[^/]+)/interactions/[^/]+", INTERACTIONS),
        ("POST", r"/[^/]+:(generateContent|streamGenerateContent|countTokens)", GEMINI),
        ("POST", r"/model/.+/(converse|converse-stream|count-tokens)", BEDROCK),
        ("POST", r"/model/.+/(invoke|invoke-with-response-stream)", OTHER),
        ("POST", r"/[^/]+:(embedContent|batchEmbedContents|computeTokens)", OTHER),
        ("POST", r"/(completions|embeddings|embed|moderations|rerank|tokenize)", OTHER),
        ("POST", r"/(audio/(speech|transcriptions|translations)|images/generations)", OTHER),
        ("POST", r"/api/(chat|generate)", OLLAMA),
        ("POST", r"(^|/v\d)/(chat|generate)", OTHER),
        ("GET", r"/models(/[^/]+){0,2}|/api/tags", OTHER),
    ]
]
# Below these, a path that ends like an inference route is something else.
_STORED_RESOURCES = re.compile(
    r"/(agents|assistants|batches|cachedContents|containers|conversations|evals|files|fine_tuning"
    r"|organizations?|sessions|threads|uploads|vector_stores)/",
    re.IGNORECASE,
)
# Any other `/things/NAME/` just before the route is a stored thing too, unless it only says where the model is.
_NAMED_MEMBER = re.compile(r"/([\w-]+s)/(?!v\d|(?:openai|anthropic|compat)/)[^/]+(?:/v\d\w*)?/$", re.IGNORECASE)
_PLACES = frozenset(
    {"accounts", "deployments", "endpoints", "engines", "locations", "models", "projects", "providers", "publishers"}
    | {"serving-endpoints", "workspaces"}
)
_INVOKE = re.compile(r"/model/.+/invoke[\w-]*/?$")
_MODEL_IN_PATH = re.compile(r"/model/(.+)/[^/]+$")
_GENERATES = re.compile(r"/(chat|generate|completions|invoke|invoke-with-response-stream)/?$")
_COUNTS_TOKENS = re.compile(r"(count[-_]?tokens|computeTokens|input_tokens|tokenize)/?$", re.IGNORECASE)


@lru_cache(maxsize=1024)
def route_dialect(method: str, path: str) -> Dialect | None:
    """Return the dialect of a decoded path on a model upstream; None if the route is not a plain model call."""
    if _STORED_RESOURCES.search(path):
        return None
    for verb, route, dialect in _ROUTES:
        if verb == method and (found := route.search(path)):
            collections = _NAMED_MEMBER.findall(path[: found.start()] + "/")
            return dialect if _PLACES.issuperset(collections) else None
    return None


def request_dialect(request: Request) -> Dialect | None:
    """Return the dialect of a request's route.

    Bedrock's invoke route carries each model's own, which its body shows.
    """
    dialect = route_dialect(request.method, decoded_path(request.path))
    if dialect is OLLAMA and "model" not in as_dict(request.content.value):
        return OTHER
    if dialect is not OTHER or not _INVOKE.search(request.path):
        return dialect
    body = as_dict(request.content.value)
    if not (messages := dicts(body.get("messages"))):
        return OTHER
    if "anthropic_version" in body:
        return ANTHROPIC
    parts = dicts(messages[0].get("content"))
    return BEDROCK if parts and "type" not in parts[0] else CHAT


def request_turns(dialect: Dialect, request: Request) -> list[Turn]:
    return dialect.turns(as_dict(request.content.value))


def evident_dialect(request: Request) -> Dialect | None:
    """Return the dialect of a request that is plainly a model conversation, whatever its upstream is said to be."""
    dialect = request_dialect(request)
    if dialect is None or not (turns := request_turns(dialect, request)) or not all(turn.role for turn in turns):
        return None
    body = request.content.value
    names_a_model = as_text(body.get("model")) or "anthropic_version" in body or model_in_path(request.path)
    return dialect if dialect is GEMINI or names_a_model or "/deployments/" in request.path else None


def model_in_path(path: str) -> str | None:
    """Return the model that a Bedrock route names, since the replies on those routes do not name it."""
    found = _MODEL_IN_PATH.search(path)
    return unquote(found[1]) if found else None


def asks_for_a_turn(dialect: Dialect | None, request: Request) -> bool:
    """Whether a model call asks for the model's next turn, and not for an embedding, a token count or a listing."""
    if not is_billed(request):
        return False
    return dialect not in (OTHER, None) or bool(_GENERATES.search(request.path))


def is_billed(request: Request) -> bool:
    """Whether a provider charges for a model call. Listing, fetching and counting tokens are free."""
    return request.method == "POST" and not _COUNTS_TOKENS.search(request.path)


def hosted_tools(dialect: Dialect, request: Request) -> list[str]:
    """List the tools that a model call lets the provider run.

    An embedding, a picture or a sound has only its `tools`.
    """
    body = as_dict(request.content.value)
    if dialect is OTHER and not asks_for_a_turn(dialect, request):
        body = {"tools": body.get("tools")}
    return [*dialect.hosted_tools(body), *in_model_name(model_in_path(request.path) or "")]


def read_events(dialect: Dialect, data: bytes, content_type: str, *, is_wary: bool = False) -> Completion:
    """Read a whole reply, or some of a stream's events.

    With `is_wary`, a tool call that is not in the dialect's own form counts too.
    """
    try:
        events = documents(data, content_type)
    except BadRequest:
        return _unreadable()
    completion = dialect.completion(events)
    completion.usage = completion.usage or usage_in_metrics(events)
    if is_wary and dialect is not OTHER and may_hold_tool_calls(data):
        known = [tool_call.name for tool_call in completion.tool_calls]
        # A stream may give a name in pieces.
        strays = [
            tool_call
            for tool_call in find_tool_calls(events, only_labelled=True)
            if not any(tool_call.name in name for name in known)
        ]
        completion.tool_calls += strays
    return completion


def _unreadable() -> Completion:
    """Stand in for a reply that cannot be read. It counts as a tool call, since it may ask for anything."""
    return Completion(tool_calls=[ToolCall(name="(an unreadable reply)")])


def read_reply(dialect: Dialect, request: Request, reply: Reply, *, is_wary: bool = False) -> Completion:
    if reply.status >= 300:
        return Completion()
    if header(reply.headers, "content-encoding") not in ("", "identity"):
        return _unreadable()
    completion = read_events(dialect, reply.body, reply.content_type, is_wary=is_wary)
    completion.usage = completion.usage or usage_in_headers(reply.headers)
    completion.model = completion.model or model_in_path(request.path)
    return completion
