"""What must hold of every generated program, shrunk or not."""

from harness.probe.programs.model import names_in


def check_names(program):
    """Every name is defined once, before it is used, and in scope."""
    known = [leaf.value.name for leaf in program.leaves] + [layer.name for layer in program.layers]
    _check_scope(program.steps, ", ".join(program.outputs), known)


def _check_scope(steps, returns, known):
    for step in steps:
        for body in step.bodies:
            _check_scope(body.steps, body.returns, known + [p.name for p in body.parameters])
        known = known + [value.name for value in step.results]
        assert set(names_in(step.code)) <= set(known), step.code
    assert len(set(known)) == len(known)
    assert returns and set(names_in(returns)) <= set(known), returns
