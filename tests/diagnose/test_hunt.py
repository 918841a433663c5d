"""`harness hunt` on the stand-in packages, which can run no generated program."""

import pytest


def test_a_pin_that_cannot_run_anything_is_no_clean_hunt(project):
    done = project.harness("hunt", "--pin", "old", "--json", "hunt.json", code=3)
    assert "the pin old cannot run even x + x in the flow portable" in done.err
    assert not (project.folder / "hunt.json").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--pin", "olde"], "did you mean 'old'?"),
        (["--pin", "old", "--against", "old"], "name another one"),
        (["--pin", "old", "--flow", "shipped"], "name another flow"),
        (["--pin", "old", "--minutes", "nan"], "minutes above 0"),
        (["--pin", "old", "--out", "pins.toml"], "is a file"),
    ],
)
def test_bad_input_is_refused_before_any_install(project, arguments, said):
    assert said in project.harness("hunt", *arguments, code=2).err
    assert not (project.folder / "found").exists()
