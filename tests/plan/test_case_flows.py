"""Cases that name their own flows, or that ask for what a flow cannot do."""

import pytest

from harness import Example, Flow

ALL = 'suites = ["suites"]\nflows = ["aten", "portable", "xnnpack"]'


def cells(done):
    results = done.record["results"]
    return {(r["case"].partition("::")[2], r["flow"]): r["outcome"] for r in results}


def test_a_case_has_cells_in_its_own_flows_only(project):
    project.pins(ALL, old=("10.0.0", "20.0.0"))
    project.write("suites/_shared.py", 'ONLY = {"flows": ["portable"]}')
    project.suite(
        """
        from _shared import ONLY as WHERE

        def helper():
            return Example(Ops("add"), (1.0,), **WHERE)

        @case
        def aborts():
            os.abort()
            return helper()

        @case
        def indirect():
            return helper()

        @case
        def direct():
            return Example(Ops("add"), (1.0,), flows=["aten", "xnnpack", "aoti"])

        @case
        def elsewhere():
            return Example(Ops("add"), (1.0,), flows=["aoti"])
        """
    )
    done = project.harness("run", "--retries", 0, code=1)
    assert cells(done) == {
        **{("aborts", flow): "crashed" for flow in ("aten", "portable", "xnnpack")},
        ("indirect", "portable"): "passed",
        ("direct", "aten"): "passed",
        ("direct", "xnnpack"): "passed",
    }
    assert done.record["notes"] == [
        "cases::elsewhere did not run; add one of these flows with --flow: aoti"
    ]
    assert len(project.harness("list", code=0).out.split()) == 4
    assert "pass --flow aoti" in project.harness("run", "-k", "elsewhere", code=2).err


def test_a_listing_builds_no_case_that_cannot_name_a_flow(project):
    project.suite(
        """
        @case
        def heavy():
            open(os.path.join(os.path.dirname(__file__), "..", "built"), "w")

        @case
        def misspelt():
            return Example(Ops("add"), (1.0,), flows=["xnpack"])
        """
    )
    done = project.harness("list", code=2)
    assert "misspelt: unknown flow 'xnpack'; did you mean 'xnnpack'?" in done.err
    assert not (project.folder / "built").exists()


def test_a_shipped_case_that_does_not_build_still_has_its_one_cell(project):
    project.pins(ALL, old=("10.0.0", "20.0.0"))
    project.suite(
        """
        from harness import Shipped
        from harness.probe.authoring import cases

        @case
        def unfetched():
            return Shipped("model.pte", (1.0,), open("/no/such/expected").read())

        made_elsewhere = getattr(cases, "Ex" + "ample")

        @case
        def mentions_it():
            return made_elsewhere(Ops("add"), (1.0,)) or Shipped
        """
    )
    assert cells(project.harness("run", "--retries", 0, "-n1", code=1)) == {
        ("unfetched", "shipped"): "failed",
        **{("mentions_it", flow): "passed" for flow in ("aten", "portable", "xnnpack")},
    }


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"flows": "xnnpack"}, "give a list of names"),
        ({"flows": []}, "give a list of names"),
        ({"partitioners": object()}, "partitioners must be a list"),
        ({"calls": ("upper", ())}, "calls must be a list of names and tuples"),
        ({"calls": [("upper", 1.0)]}, "calls must be a list of names and tuples"),
        ({"calls": [("put", ())]}, "type has no method 'put'"),
    ],
)
def test_a_malformed_option_is_refused(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Example(str, (), **options)


def test_a_flow_cannot_honour_a_misspelt_option():
    with pytest.raises(ValueError, match="list some of compile_config"):
        Flow(print, honours=["quantiser"])


def test_a_case_with_lower_has_its_one_cell_even_if_it_does_not_build(project):
    project.pins(ALL, old=("10.0.0", "20.0.0"))
    project.suite(
        """
        def export(module, args):
            raise KeyError("ours")

        @case
        def unfetched():
            return Example(open("/no/such/weights"), (1.0,), lower=export)

        @case(how=[None, export])
        def either(how):
            return Example(Ops("add".lower()), (1.0,), lower=how)
        """
    )
    done = project.harness("run", "--retries", 0, "-n1", code=1)
    assert cells(done) == {
        ("unfetched", "own"): "failed",
        ("either[export]", "own"): "failed",
        **{("either[None]", flow): "passed" for flow in ("aten", "portable", "xnnpack")},
    }
    assert done.cell("either[export]")["signature"] == "lower: KeyError"
    refused = project.harness("run", "--flow", "own", "-k", "None", code=2)
    assert "only cases that return an Example with lower" in refused.err
