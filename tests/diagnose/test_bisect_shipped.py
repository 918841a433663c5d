"""A search that follows a shipped file, on the stand-in packages."""


def test_no_release_is_doubted_for_a_trivial_case_that_is_no_file(project):
    project.suite(
        """
        from executorch.version import __version__ as HERE
        from harness import Shipped

        @case
        def model():
            assert HERE == "20.0.0"
            return Shipped("gone.pte", (1.0,), 1.0)
        """
    )
    done = project.harness("bisect", "executorch", "20.0.0", "20.1.0", "--retries=0", "-n1", code=0)
    assert (done.record["flow"], done.record["first_changed"]) == ("shipped", "20.1.0")
    assert "trivial" not in " ".join(done.record["notes"])
