"""Measurements of what replay and emulation can be believed for."""
