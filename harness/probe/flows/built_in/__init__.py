"""The built-in flows. Each calls torch and executorch as a user would, by one route only."""
