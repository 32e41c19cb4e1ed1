"""Counterfactual experiments, and measurements of how far they can be believed."""
