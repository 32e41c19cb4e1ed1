"""The engine, its doors and its one way out."""
