"""Model routes with no dialect of their own: embeddings, token counts, Ollama, Bedrock's invoke."""

from collections.abc import Iterator
from typing import Any

from ..calls import Usage
from ..trees import as_count, as_dict, as_text, children, dicts, dig
from .base import Ask, Completion, Dialect, Document, Turn

_ASK_TYPES = ("tool_use", "function_call", "tool_call")


def _asks(value: Any, key: str = "") -> Iterator[Ask]:
    """Anything in the shape of a tool call, wherever it sits, so that an unknown API cannot slip one past."""
    if key == "tool_calls":
        for call in dicts(value if isinstance(value, list) else [value]):
            function = as_dict(call.get("function")) or call
            if function.get("name"):
                yield Ask.of(call.get("id"), function["name"], function.get("arguments"))
    elif isinstance(value, dict) and (key in ("toolUse", "functionCall") or value.get("type") in _ASK_TYPES):
        if value.get("name"):
            yield Ask.of(value.get("id"), value["name"], value.get("input", value.get("arguments")))
    else:
        for name, child in children(value):
            if isinstance(child, dict | list):
                yield from _asks(child, name)


class Other(Dialect):
    def __init__(self, *known: Dialect) -> None:
        self._known = known

    def turns(self, request: Document) -> list[Turn]:
        return []

    def tools(self, request: Document) -> list[Document]:
        return []

    def hosted_tools(self, request: Document) -> list[str]:
        """Such routes often wrap another API's body, so each known dialect gets a look."""
        names = [name for dialect in self._known for name in dialect.hosted_tools(request)]
        return [name for name in names if name != "function"]

    def completion(self, documents: list[Document]) -> Completion:
        completion = Completion(asks=list(_asks(documents)))
        for document in documents:
            completion.model = as_text(document.get("model")) or completion.model
            tokens_in = dig(document, "usage", "prompt_tokens") or dig(document, "usage", "input_tokens")
            tokens_out = dig(document, "usage", "completion_tokens") or dig(document, "usage", "output_tokens")
            if as_count(tokens_in):
                completion.usage = Usage(as_count(tokens_in), as_count(tokens_out))
        return completion
