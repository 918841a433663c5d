"""Generate small programs as plain torch source, for `builtin:programs` and `harness hunt`.

Nothing here imports torch, so the controller can generate and shrink programs too.
"""
