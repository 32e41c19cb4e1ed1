"""The configuration, and what it lets each request do."""
