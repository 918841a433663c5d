"""On real torch, the cache answers while all that an attempt read is unchanged, and no longer."""

import pytest

pytestmark = pytest.mark.real


def test_a_natively_read_file_and_a_variable_read_under_strict_export_are_in_the_key(real_project):
    project = real_project
    project.pins('suites = ["suites"]\nflows = ["portable"]', stable=("2.15.0", "1.6.0"))
    project.write(
        "suites/cases.py",
        """
        import os, torch
        from harness import Example, case

        class Scaled(torch.nn.Module):
            def forward(self, x):
                return x * float(os.environ.get("MY_SCALE", "2"))

        @case
        def variable():
            return Example(Scaled(), (torch.ones(2),), strict=True)

        @case
        def native():
            path = os.path.dirname(__file__) + "/../model/weights"
            return Example(torch.nn.ReLU(), (torch.from_file(path, size=1).clone(),))
        """,
    )

    def cached():
        done = project.harness("run", "-n1", code=0)
        return [done.cell(name)["cached"] for name in ("variable", "native")]

    project.write("model/weights", "0000")
    assert [cached(), cached()] == [[False, False], [True, True]]
    project.write("model/weights", "1111")
    project.variables["MY_SCALE"] = "3"
    assert cached() == [False, False]
