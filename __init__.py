"""Record, replay and shadow AI agents without repeating their side effects."""

from .recordings.errors import ElsewiseError

__all__ = ["ElsewiseError"]
