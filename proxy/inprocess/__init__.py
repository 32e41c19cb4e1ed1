"""The doors that live in the agent's own process: sessions, decorated tools, transports and the MCP shim."""
