"""Watch the passes of a lowering, and find the one that is guilty of a failure."""
