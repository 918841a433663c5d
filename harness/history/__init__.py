"""Stored runs, their index, and the trends over them."""
