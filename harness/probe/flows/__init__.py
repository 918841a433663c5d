"""The ways through the stack."""
