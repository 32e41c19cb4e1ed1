"""Answers to calls that nobody recorded."""
