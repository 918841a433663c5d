"""Runs a repository's own pytest files."""
