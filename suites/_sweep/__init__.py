"""The tables of the suite `sweep`, and the code that turns them into cases."""
