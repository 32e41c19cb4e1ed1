"""Find the parts of a model request by which the provider could act.

Providers keep adding such parts, so the lists here are of what is known to be harmless. Any other part counts as a
tool if it names a tool, a server or something that the provider stores. Numbers, switches and single words do not.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from ..trees import as_dict, as_list, as_text, dicts, dig, words

HostedNames = Callable[[dict[str, Any]], list[str]]
"""A function that names the provider-run tools in one tool definition, which is in a dialect's own form."""


@lru_cache(maxsize=1024)
def _folded(name: str) -> str:
    """Return a key in lower case, with no underscores.

    Some servers ignore case, and Google's takes both snake case and camel case.
    """
    return name.replace("_", "").lower()


def _keys(text: str) -> frozenset[str]:
    return frozenset(map(_folded, text.split()))


_SWITCHES = {
    "websearchoptions": "web_search",
    "searchparameters": "web_search",
    "mcpservers": "mcp",
    "container": "code_execution",
    "conversation": "conversation",
    "promptvariables": "stored_prompt",
}
_IN_MODEL_NAME = {
    re.compile(r"@preset/"): "preset",
    re.compile(r":online\b"): "web_search",
    re.compile(r"^arn:.*:prompt(/|%2F)"): "stored_prompt",
}
# Groq's compound models run all of their tools, unless the request lists some.
_COMPOUND_MODEL = re.compile(r"(^|/)compound(-|$)")

_CONVERSATIONS = _keys("messages input contents system system_instruction instructions")
_WRAPPERS = _keys(
    "extra_body generation_config generate_content_request additional_model_request_fields tool_config converse"
)
_DATA = _keys(
    """
    prompt suffix template chat_template message chat_history documents images image context prediction texts instances
    input_text inputs embedding_types requests content description parameters schema input_schema output_schema
    response_format response_schema response_json_schema json_schema format output_format grammar guided_json
    guided_choice guided_regex guided_grammar structured_outputs logit_bias bad_words stop stop_sequences
    """
)
_LABELS = _keys(
    """
    metadata request_metadata client_metadata litellm_metadata labels tags trace user user_id user_agent session_id
    request_id trace_id correlation_id safety_identifier prompt_cache_key prompt_cache_options cache_salt api_key
    storage_routing project_identifier user_profile_id workspace_id diagnostics fallback_credit_token
    user_security_context
    """
)
_SETTINGS = _keys(
    """
    tool_choice function_call function_calling_config allowed_tools removed_tools deferred_tools stop_server_tools_when
    previous_response_id previous_interaction_id previous_message_id continuation_id continuation_token store
    include include_domains exclude_domains search_settings search_domain_filter modalities response_modalities
    audio voice speech_config audio_transcription_config transcription_config image_config safety_settings
    guardrail_config model_armor_config moderation context_management compaction provider transforms fallbacks
    routing_config answering_model reasoning_model betas anthropic_beta additional_model_response_field_paths
    use_beam_search samplers dry_sequence_breakers retrieval_config strict_tools
    """
)
_HARMLESS = _DATA | _LABELS | _SETTINGS

# The types of a conversation's items and parts; or their keys, in dialects where a key gives the type.
_CONTENT = _keys(
    """
    message text input_text output_text refusal image input_image image_url audio input_audio audio_url video
    input_video video_url file input_file document document_url search_result reference item_reference thinking
    redacted_thinking reasoning thought compaction fallback tool_removal user_input model_output system_input program
    additional_tools mcp_list_tools mcp_tool_listing mcp_approval_request
    inline_data file_data function_response tool_response executable_code thought_signature part_metadata
    reasoning_content citations_content guard_content role
    """
)
_PAST_CALL = re.compile(r"(call|use|result|output)$")

_ACTORS = _keys(
    """
    tool toolset function action skill plugin extension integration connector app server mcp hook webhook agent
    assistant workflow preset container environment sandbox memory store session base collection dataset
    search browser browsing fetch retrieval interpreter execution shell
    """
)
_POINTERS = _keys("id name slug handle ref reference url uri arn endpoint host")
_QUALIFIERS = _keys("config configuration option setting parameter param enabled update addition label type kind")
_REFERENCE = re.compile(
    r"\w+://|arn:|@\w+/|[a-z]\w+s/\S"  # an address, or a resource's path
    r"|[a-z]+[_-](?=[A-Za-z]*\d)[A-Za-z0-9]{3,}$|[0-9a-f]{8}-[0-9a-f]{4}-"  # an id
)


@lru_cache(maxsize=1024)
def _subject(key: str) -> str:
    """Return what a key is about: `server` for `remoteServersConfig`."""
    singulars = [word.removesuffix("s") for word in words(key)]
    return next((word for word in reversed(singulars) if word not in _QUALIFIERS), "")


def _is_tool_list(key: str, value: Any) -> bool:
    return isinstance(value, list | dict) and key.lower().endswith(("tools", "plugins", "integrations"))


def _names_something(key: str, value: Any) -> bool:
    """Whether an unknown field names a tool, a server or a stored thing. The fields inside it do not count."""
    if _subject(key) in _ACTORS:
        if value is True and key.lower().startswith("disable"):
            return False
        return type(value) not in (int, float) and value not in ("none", "off", "disabled")
    if isinstance(value, list):
        return any(isinstance(item, str | dict | list) for item in value)
    if _subject(key) in _POINTERS:
        return True
    if not isinstance(value, str):
        return False
    return bool(_REFERENCE.match(value)) or (key == "type" and _subject(value) in _ACTORS)


@lru_cache(maxsize=64)
def in_model_name(model: str) -> tuple[str, ...]:
    """List the provider-run tools that a model's name turns on, as `:online` does web search."""
    return tuple(tool for pattern, tool in _IN_MODEL_NAME.items() if pattern.search(model))


class HostedTools:
    """Walks one request, and yields the name of each provider-run tool and of each unknown part that may be one."""

    def __init__(self, hosted_names: HostedNames) -> None:
        self._hosted_names = hosted_names

    def in_request(self, request: dict[str, Any]) -> Iterator[str]:
        yield from self._in_fields(request, None)
        is_limited = dig(request, "compound_custom", "tools", "enabled_tools") is not None
        if _COMPOUND_MODEL.search(as_text(request.get("model"))) and not is_limited:
            yield "compound"

    def _in_fields(self, fields: dict[str, Any], part: str | None) -> Iterator[str]:
        """Search an object's fields.

        `part` is the outermost unknown part that holds them, which is what the user would declare.
        """
        for key, value in fields.items():
            folded = _folded(key)
            if value is None or value is False or value in ("", []):
                continue
            if folded in _SWITCHES:
                yield _SWITCHES[folded]
            elif folded in ("model", "models") and not isinstance(value, dict):
                yield from (tool for model in as_list(value) or [value] for tool in in_model_name(as_text(model)))
            elif folded == "prompt" and isinstance(value, dict):
                yield "stored_prompt"  # it can carry tools that the request does not show
            elif folded in _HARMLESS:
                continue
            elif folded in _WRAPPERS:
                yield from self._in_fields(as_dict(value), part)
            elif folded in _CONVERSATIONS:
                yield from self._in_items(value)
            elif _is_tool_list(key, value):
                yield from self._in_tool_list(key, value, part)
            elif _names_something(key, value):
                yield part or "_".join(words(key)) or key
            elif isinstance(value, dict):
                yield from self._in_fields(value, part or "_".join(words(key)))

    def _in_tool_list(self, key: str, tools: Any, part: str | None) -> Iterator[str]:
        if isinstance(tools, dict) and part and "type" not in tools:  # lists of tools to add, or to enable
            lists = [each for name, each in tools.items() if name != "remove" and not isinstance(each, dict)]
            tools = [tool for each in lists for tool in as_list(each) or [each] if tool]
        for tool in tools if isinstance(tools, list) else [tools]:
            if not isinstance(tool, dict):
                yield as_text(tool) or key
            elif not key.lower().endswith("tools"):
                yield "mcp" if "server_url" in tool else as_text(tool.get("id")) or key
            else:
                yield from self._in_definition(tool)

    def _in_definition(self, tool: dict[str, Any]) -> Iterator[str]:
        if hosted := self._hosted_names(tool):
            yield from hosted
            return
        for key, value in tool.items():
            if _is_tool_list(key, value):  # a namespace
                yield from self._in_tool_list(key, value, None)
            elif isinstance(value, str) and key not in ("name", "description", "type") and _REFERENCE.match(value):
                yield "_".join(words(key))

    def _in_items(self, items: Any) -> Iterator[str]:
        for item in _beyond_plain_messages(items if isinstance(items, list) else [items]):
            yield from self._in_item(item)

    def _in_item(self, item: dict[str, Any]) -> Iterator[str]:
        """Search a message, another item of a conversation, or a part of a message."""
        kind = as_text(item.get("type"))
        if kind == "mcp_approval_response":
            yield "mcp"
        elif added := as_dict(item if kind == "tool_addition" else item.get("toolAddition")):
            yield from self._in_addition(as_dict(added.get("tool")))
        elif kind and not _is_content(kind):
            if _subject(kind) in _ACTORS | _POINTERS:
                yield kind
            yield from self._in_fields({key: each for key, each in item.items() if key not in ("id", "type")}, kind)
        else:
            is_message = bool(kind) or "role" in item
            for key, value in item.items():
                if key in ("content", "parts"):
                    if not isinstance(value, str) and not kind.endswith("result"):
                        yield from self._in_items(value)
                elif _is_tool_list(key, value) or _folded(key) in _SWITCHES or not (is_message or _is_content(key)):
                    yield from self._in_fields({key: value}, None)
                elif "role" in item:
                    yield from self._beside_content(key, value)

    def _beside_content(self, key: str, value: Any) -> Iterator[str]:
        """Search a field of a message other than its content.

        Agents echo many such fields, so only an actor's id or an attachment's tools count there.
        """
        if value and _is_actors_id(key):
            yield "_".join(words(key))
        for holder in () if isinstance(value, str) else dicts(value):
            if tools := {name: each for name, each in holder.items() if _is_tool_list(name, each)}:
                yield from self._in_fields(tools, None)

    def _in_addition(self, tool: dict[str, Any]) -> Iterator[str]:
        if "definition" in tool:
            yield from self._in_definition(as_dict(tool["definition"]))
        elif tool.get("server_name") or tool.get("serverName"):
            yield "mcp"
        elif tool.get("type") not in ("tool_reference", None):  # a reference is to a tool that the request defines
            yield from self._in_definition(tool)


@lru_cache(maxsize=1024)
def _is_content(kind: str) -> bool:
    return _folded(kind) in _CONTENT or bool(_PAST_CALL.search(_folded(kind)))


@lru_cache(maxsize=1024)
def _is_actors_id(key: str) -> bool:
    *subject, last = words(key) or [""]
    return last == "id" and bool(subject) and subject[-1] in _ACTORS - {"tool", "function", "session"}


def _beyond_plain_messages(items: list[Any]) -> list[dict[str, Any]]:
    """Return the objects that are more than a role and a text.

    Every request repeats all earlier messages, so this is one loop with no call of ours in it.
    """
    return [
        item
        for item in items
        if type(item) is dict and not (len(item) == 2 and "role" in item and type(item.get("content")) is str)
    ]
