"""The HTTP API, and the web app that uses it."""
