"""Search generated programs for faults, shrink each, and keep one for each cause."""
