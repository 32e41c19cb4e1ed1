"""Rehearse a change to the code: run scenarios before and after it, and hold what moved against what should have."""
