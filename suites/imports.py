"""Every module of the installed executorch, imported in the flow `imports`.

The cases come from each pin's own files, so `harness.probe.imports` lists and runs them.
"""

from harness import needs

needs(generated=True, packed=True)
