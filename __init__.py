"""Record, replay and shadow AI agents without repeating their side effects."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .emulator.functions import RunState, ToolError
    from .emulator.questions import NoAnswer
    from .recordings.errors import ElsewiseError

__all__ = ["ElsewiseError", "NoAnswer", "RunState", "ToolError"]

_HOMES = {
    "ElsewiseError": ".recordings.errors",
    "NoAnswer": ".emulator.questions",
    "RunState": ".emulator.functions",
    "ToolError": ".emulator.functions",
}


def __getattr__(name: str) -> Any:
    """Names are imported on first use, so that importing the package costs an agent nothing."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
