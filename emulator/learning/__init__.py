"""Learn, from a tool's real calls, a deterministic rule for its reply."""
