"""The flow `imports`, whose cases are the modules of the installed executorch."""

IMPORTS = "imports"
PARSE = "parse"
"""The stage that compiles a module's own file. Every file has it, whether or not it imports."""
EXIR = "executorch.exir"
SLOW_IMPORTS = ("torch", "torch._dynamo", EXIR)
"""What a server imports, in this order, for the modules that would import it anyway."""
