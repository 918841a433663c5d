"""The flow `imports`, whose cases are the modules of the installed executorch."""

IMPORTS = "imports"
PARSE = "parse"
"""The stage that compiles a module's own file. Every file has it, whether or not it imports."""
