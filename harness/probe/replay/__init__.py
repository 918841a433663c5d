"""Run a file that this pin did not make: a kept one, or one that the user ships."""
