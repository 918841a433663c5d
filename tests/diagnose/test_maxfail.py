"""A bump that breaks nearly everything stops early, and spends nothing on retries."""

BROKEN = "@case(n=range(30))\ndef convert(n): return Example(Ops('_to_copy'), (1.0,))"


def test_a_bump_stops_at_maxfail_and_names_the_cells_that_it_left_out(project):
    project.suite(BROKEN)
    done = project.harness("bump", "torch=10.2.0", "--maxfail", "3", code=1)
    ran = {(r["pin"], r["case"]) for r in done.record["results"]}
    left = {(cell["pin"], cell["case"]) for cell in done.record["not_run"]}
    assert 3 <= sum(r["verdict"] == "regressed" for r in done.record["results"]) < 10
    assert ran.isdisjoint(left)
    assert len(ran | left) == 60
    assert "--maxfail" in done.out


def test_once_a_cause_is_confirmed_its_further_cells_get_one_attempt(project):
    project.suite(BROKEN)
    done = project.harness("bump", "torch=10.2.0", "--maxfail", "0", code=1)
    regressed = [r for r in done.record["results"] if r["verdict"] == "regressed"]
    assert sorted(len(r["attempts"]) for r in regressed) == [1] * 29 + [3]
    assert done.record["not_run"] == []
