"""What is measured of a graph or an output, and what it is held against."""
