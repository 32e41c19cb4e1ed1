"""Google's generateContent API."""

from ..calls import Usage
from ..trees import as_count, as_dict, as_text, dicts, dig, words
from .base import (
    Ask,
    Completion,
    Dialect,
    Document,
    Turn,
    content_turn,
    fields_named,
    listed_under,
    message_turns,
    result_turn,
    tool_definition,
)

_NOT_HOSTED = ("function_declarations", "computer_use")
_STATUS_NAMES = {403: "PERMISSION_DENIED", 424: "FAILED_PRECONDITION", 502: "UNAVAILABLE"}


def _asks(parts: list[Document]) -> list[Ask]:
    calls = [call for part in parts for call in listed_under(part, "functionCall")]
    return [Ask.of(call.get("id"), call.get("name"), call.get("args")) for call in calls]


def _is_content(part: Document) -> bool:
    return not (part.get("thought") or listed_under(part, "functionCall") or listed_under(part, "functionResponse"))


def _usage(usage: Document) -> Usage:
    thoughts = as_count(usage.get("thoughtsTokenCount"))
    return Usage(
        input=as_count(usage.get("promptTokenCount")) + as_count(usage.get("toolUsePromptTokenCount")),
        output=as_count(usage.get("candidatesTokenCount")) + thoughts,
        cache_read=as_count(usage.get("cachedContentTokenCount")),
        reasoning=thoughts,
    )


class Gemini(Dialect):
    def turns(self, request: Document) -> list[Turn]:
        turns = [content_turn("system", system.get("parts")) for system in listed_under(request, "systemInstruction")]
        for content in listed_under(request, "contents"):
            parts = listed_under(content, "parts")
            results = [
                result_turn(result.get("response"), Ask.of(result.get("id"), result.get("name"), None))
                for part in parts
                for result in listed_under(part, "functionResponse")
            ]
            role = "assistant" if content.get("role") == "model" else "user"
            turns += message_turns(role, list(filter(_is_content, parts)), _asks(parts), results)
        return turns

    def tools(self, request: Document) -> list[Document]:
        return [
            tool_definition(
                function.get("name"),
                function.get("description"),
                next(iter(fields_named(function, "parametersJsonSchema")), function.get("parameters")),
            )
            for tool in listed_under(request, "tools")
            for function in listed_under(tool, "functionDeclarations")
        ]

    def hosted_tools(self, request: Document) -> list[str]:
        keys = [key for tool in listed_under(request, "tools") for key, value in tool.items() if value is not None]
        names = ["_".join(words(key)) for key in keys]
        return ["mcp" if name == "mcp_servers" else name for name in names if name not in _NOT_HOSTED]

    def completion(self, documents: list[Document]) -> Completion:
        completion = Completion()
        for document in documents:
            completion.model = as_text(document.get("modelVersion")) or completion.model
            if usage := as_dict(document.get("usageMetadata")):
                completion.usage = _usage(usage)
            for candidate in dicts(document.get("candidates")):
                parts = dicts(dig(candidate, "content", "parts"))
                completion.asks += _asks(parts)
                completion.thinks |= any(part.get("thought") for part in parts)
                completion.finished |= bool(candidate.get("finishReason"))
                if not candidate.get("index"):
                    completion.text += content_turn("", list(filter(_is_content, parts))).text
        return completion

    def error(self, status: int, code: str, message: str) -> Document:
        return {"error": {"code": status, "message": message, "status": _STATUS_NAMES.get(status, "INVALID_ARGUMENT")}}
