"""Runs cells on other machines, over ssh."""
