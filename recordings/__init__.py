"""Calls and sessions: their shapes, dialects, matching, redaction, storage and file formats."""
