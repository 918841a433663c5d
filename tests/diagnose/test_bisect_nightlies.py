"""A search over nightlies, whose wheels are built from snapshots off main."""

from test_bisect import CONVERT, release, repo  # noqa: F401


def test_a_search_over_nightlies_names_a_commit_of_main(project, repo, index, tmp_path):  # noqa: F811
    fix = repo.fix()
    (last,) = repo.noise()
    versions, snapshot = {}, repo.first
    for day, commit in {1: repo.first, 2: last}.items():
        subject = f"2025-01-0{day} nightly release ({commit})"
        snapshot = repo.git("commit-tree", f"{commit}^{{tree}}", "-p", snapshot, "-m", subject)
        versions[f"21.0.0.dev2025010{day}"] = snapshot
    repo.git("branch", "nightly", snapshot)
    release(project, index, tmp_path, repo, versions)

    for ends in (list(versions), ["nightly^", "nightly"]):
        done = project.harness("bisect", "executorch", *ends, *CONVERT, "--retries", 0, code=0)
        assert done.record["first_changed"] == fix
