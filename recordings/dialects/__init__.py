"""The model APIs that Elsewise can read, and the routes that speak them."""

import re
from functools import lru_cache

from ..errors import BadRequest
from ..messages import Reply, Request, decoded_path, header
from ..streams import documents
from ..trees import as_dict
from .anthropic import Anthropic
from .base import Ask, Completion, Dialect, Turn
from .bedrock import Bedrock
from .gemini import Gemini
from .openai_chat import OpenAIChat, chat_message
from .openai_responses import OpenAIResponses
from .other import Other

__all__ = ["Ask", "Completion", "Dialect", "Turn", "chat_message"]

CHAT = OpenAIChat()
RESPONSES = OpenAIResponses()
ANTHROPIC = Anthropic()
GEMINI = Gemini()
BEDROCK = Bedrock()
OTHER = Other(ANTHROPIC, BEDROCK)

# Inference, embedding, token counting and listing: the routes that change nothing at a provider.
_ROUTES = [
    (method, re.compile(pattern + "/?$"), dialect)
    for method, pattern, dialect in [
        ("POST", r"/chat/completions", CHAT),
        ("POST", r"/responses(/input_tokens|/compact)?", RESPONSES),
        ("GET", r"/responses/[^/]+", RESPONSES),  # how a background response is fetched
        ("POST", r"(^|/v\d\w*|/anthropic)/messages(/count_tokens)?", ANTHROPIC),
        ("POST", r"/publishers/anthropic/models/[^/]+:(rawPredict|streamRawPredict)", ANTHROPIC),
        ("POST", r"/[^/]+:(generateContent|streamGenerateContent|countTokens)", GEMINI),
        ("POST", r"/model/.+/(converse|converse-stream|count-tokens)", BEDROCK),
        ("POST", r"/model/.+/(invoke|invoke-with-response-stream)", OTHER),
        ("POST", r"/[^/]+:(embedContent|batchEmbedContents|computeTokens)", OTHER),
        ("POST", r"/(completions|embeddings|embed|moderations|rerank|tokenize)", OTHER),
        ("POST", r"/(audio/(speech|transcriptions|translations)|images/generations)", OTHER),
        ("POST", r"(^|/api|/v\d)/(chat|generate)", OTHER),
        ("GET", r"/models(/[^/]+){0,2}|/api/tags", OTHER),
    ]
]
# Below these, a path that ends like an inference route is something else.
_STORED_RESOURCES = re.compile(
    r"/(agents|assistants|batches|cachedContents|containers|conversations|evals|files|fine_tuning"
    r"|organizations?|sessions|threads|uploads|vector_stores)/",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def route_dialect(method: str, path: str) -> Dialect | None:
    """The dialect of a decoded path on a model upstream; None if the route is not a plain model call."""
    if _STORED_RESOURCES.search(path):
        return None
    return next((dialect for verb, route, dialect in _ROUTES if verb == method and route.search(path)), None)


def request_turns(dialect: Dialect, request: Request) -> list[Turn]:
    return dialect.turns(as_dict(request.content.value))


def evident_dialect(request: Request) -> Dialect | None:
    """For a request that is plainly a conversation with a model, whatever its upstream is said to be."""
    dialect = route_dialect(request.method, decoded_path(request.path))
    if dialect is None or not request_turns(dialect, request):
        return None
    return dialect if dialect in (GEMINI, BEDROCK) or "model" in request.content.value else None


def read_events(dialect: Dialect, data: bytes, content_type: str) -> Completion:
    try:
        return dialect.completion(documents(data, content_type))
    except BadRequest:
        return _unreadable()


def _unreadable() -> Completion:
    """What cannot be read may ask for anything."""
    return Completion(asks=[Ask(name="(an unreadable reply)")])


def read_reply(dialect: Dialect, request: Request, reply: Reply) -> Completion:
    if reply.status >= 300:
        return Completion()
    if header(reply.headers, "content-encoding") not in ("", "identity"):
        return _unreadable()
    completion = read_events(dialect, reply.body, reply.content_type)
    completion.model = completion.model or dialect.model_in_path(request.path)
    return completion
