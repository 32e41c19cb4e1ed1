"""Estimates with their intervals. Runs of one task are not independent, so the task is the unit throughout."""
