"""Judge a run by its effects and its final state, never by its likeness to the recorded path."""
