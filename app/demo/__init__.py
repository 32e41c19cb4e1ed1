"""A billing dispute, played end to end on this machine."""
