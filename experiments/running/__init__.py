"""Run an experiment's trials."""
