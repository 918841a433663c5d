"""Generate small programs as plain torch source, for `builtin:programs` and `harness hunt`.

Nothing here imports torch, so the controller can generate and shrink programs too.

To add an operator, write a function under `operators/` that picks its operands and describes its
result. Any such change redraws the programs, so the ids in `known-failures.toml` and the seeds of
earlier hunts then stand for other programs.
"""
