"""The checks of a cell's graphs and outputs."""
