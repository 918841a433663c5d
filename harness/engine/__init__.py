"""Runs cells: attempts, retries, packs, the result cache, servers and workers."""
