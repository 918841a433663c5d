"""Packs: several small cases lowered as one program.

A pack only ever gives passes. Any other result comes from a cell that ran alone.
"""
