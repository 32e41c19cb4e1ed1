"""Mask a named tool's results where they appear in a model request, as for shell output with timings in it."""

from fnmatch import fnmatchcase
from typing import Any

from .dialects import Dialect
from .masks import Mask
from .trees import as_dict, as_text

ResultMasks = tuple[tuple[str, Mask], ...]
"""Each with the glob of the tools that it is for."""

_ID_FIELDS = ("tool_call_id", "call_id", "tool_use_id", "toolUseId")
_RESULT_FIELDS = ("content", "output", "response")


def mask_results(body: Any, dialect: Dialect, masks: ResultMasks) -> Any:
    names = {ask.id: ask.name for turn in dialect.turns(as_dict(body)) for ask in turn.asks}

    def masked(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(masked, value))
        if not isinstance(value, dict):
            return value
        by_id = (names.get(as_text(value[field])) for field in _ID_FIELDS if field in value)
        tool = next(by_id, as_text(value.get("name")) if "response" in value else None)
        result = {name: masked(child) for name, child in value.items()}
        for mask in (mask for glob, mask in masks if tool and fnmatchcase(tool, glob)):
            result |= {
                name: mask.apply({"result": result[name]}, {}).get("result")
                for name in _RESULT_FIELDS
                if name in result
            }
        return result

    return masked(body)
