"""What suites are written with, and how they are loaded and called."""
