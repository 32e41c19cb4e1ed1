"""Amazon Bedrock's Converse API, whose messages Nova also takes on the invoke route."""

from ..calls import Usage
from ..http.bodies import json_or
from ..http.messages import Headers, header
from ..http.streams import aws_frame
from ..trees import as_count, as_dict, as_text, dicts, dig, scalar_text, words
from .base import (
    Charge,
    Completion,
    Dialect,
    Document,
    ToolCall,
    Turn,
    content_turn,
    listed_under,
    message_turns,
    result_turn,
    tool_definition,
)

_NOT_HOSTED = (["tool", "spec"], ["cache", "point"])
_NOT_CONTENT = {"toolUse", "toolResult", "reasoningContent", "cachePoint"}


def _tool_calls(blocks: list[Document]) -> list[ToolCall]:
    uses = dicts([block.get("toolUse") for block in blocks])
    return [
        ToolCall.of(use.get("toolUseId"), use.get("name"), use.get("input"))
        for use in uses
        if use.get("type") != "server_tool_use"
    ]


def _result(result: Document) -> Turn:
    parts = [{"text": scalar_text(part["json"])} if "json" in part else part for part in dicts(result.get("content"))]
    return result_turn(parts, ToolCall(as_text(result.get("toolUseId"))), result.get("status") == "error")


def _usage(usage: Document) -> Usage:
    """Read token counts under Converse's names, or under those of the invoke route."""
    fresh, output, cache_read, cache_write = (
        as_count(usage.get(f"{kind}Tokens") or usage.get(f"{kind}TokenCount"))
        for kind in ("input", "output", "cacheReadInput", "cacheWriteInput")
    )
    return Usage(fresh + cache_read + cache_write, output, cache_read, cache_write)


def usage_in_metrics(events: list[Document]) -> Usage | None:
    """Read the counts that the invoke route adds to the last event of any model's stream."""
    metrics = as_dict(events[-1].get("amazon-bedrock-invocationMetrics")) if events else None
    return _usage(metrics) if metrics else None


def usage_in_headers(headers: Headers) -> Usage | None:
    """Read the counts that the invoke route puts in the headers of any model's whole reply."""
    if not any(name.lower().startswith("x-amzn-bedrock-") for name, _ in headers):
        return None
    fresh, output, cache_read, cache_write = (
        as_count(json_or(header(headers, f"x-amzn-bedrock-{kind}-token-count")))
        for kind in ("input", "output", "cache-read-input", "cache-write-input")
    )
    tokens_in = fresh + cache_read + cache_write
    return Usage(tokens_in, output, cache_read, cache_write) if tokens_in else None


class Bedrock(Dialect):
    """The dialect of Bedrock's Converse API, in which a block's key gives its type."""

    def turns(self, request: Document) -> list[Turn]:
        turns = [content_turn("system", request["system"])] if request.get("system") else []
        for message in dicts(request.get("messages")):
            blocks = dicts(message.get("content"))
            results = [_result(result) for result in dicts([block.get("toolResult") for block in blocks])]
            parts = [block for block in blocks if _NOT_CONTENT.isdisjoint(block)]
            turns += message_turns(as_text(message.get("role")), parts, _tool_calls(blocks), results)
        return turns

    def tools(self, request: Document) -> list[Document]:
        return [
            tool_definition(spec.get("name"), spec.get("description"), dig(spec, "inputSchema", "json"))
            for config in listed_under(request, "toolConfig")
            for tool in listed_under(config, "tools")
            for spec in listed_under(tool, "toolSpec")
        ]

    def hosted_names(self, tool: Document) -> list[str]:
        """Name the tools in one definition that the provider would run. Each key of a definition is a kind of tool."""
        kinds = [(key, spec) for key, spec in tool.items() if words(key) not in _NOT_HOSTED and spec is not None]
        return [as_text(as_dict(spec).get("name")) or "_".join(words(key)) for key, spec in kinds]

    def completion(self, documents: list[Document]) -> Completion:
        completion = Completion()
        pending_tool_calls: dict[int, ToolCall] = {}
        for document in documents:
            summary = as_dict(document.get("metadata")) or document
            completion.model = as_text(dig(summary, "trace", "promptRouter", "invokedModelId")) or completion.model
            completion.finished |= "metadata" in document
            if usage := as_dict(summary.get("usage")):
                completion.usage = counts = _usage(usage)
                long_lived = [each for each in dicts(usage.get("cacheDetails")) if each.get("ttl") == "1h"]
                for_an_hour = sum(as_count(each.get("inputTokens")) for each in long_lived)
                completion.charges = [Charge(counts, min(for_an_hour, counts.cache_write))] if for_an_hour else None
            blocks = dicts(dig(document, "output", "message", "content"))
            delta = as_dict(dig(document, "contentBlockDelta", "delta"))
            completion.text += content_turn("", [*blocks, delta]).text
            completion.thinks |= "reasoningContent" in delta
            completion.tool_calls += _tool_calls(blocks)
            for tool_call in _tool_calls(dicts([dig(document, "contentBlockStart", "start")])):
                pending_tool_calls[as_count(dig(document, "contentBlockStart", "contentBlockIndex"))] = tool_call
                completion.tool_calls.append(tool_call)
            if tool_call := pending_tool_calls.get(as_count(dig(document, "contentBlockDelta", "contentBlockIndex"))):
                tool_call.arguments_text += as_text(dig(delta, "toolUse", "input"))
        return completion

    def error(self, status: int, code: str, message: str) -> Document:
        return {"__type": "AccessDeniedException" if status == 403 else "ValidationException", "message": message}

    def error_event(self, status: int, code: str, message: str) -> bytes:
        headers = {":message-type": "exception", ":exception-type": "validationException"}
        return aws_frame({**headers, ":content-type": "application/json"}, {"message": message})
