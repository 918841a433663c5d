"""Flows: the ways to lower a case and run the result."""
