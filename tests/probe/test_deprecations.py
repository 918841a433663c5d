"""Which warnings a result reports."""

import warnings

from harness.probe.checks import deprecations


def test_what_python_says_only_while_compiling_is_not_reported(monkeypatch):
    monkeypatch.setattr(deprecations, "_seen", set())
    with warnings.catch_warnings():
        deprecations.watch()
        compile(r'"\d", "\400", 1if True else 2', "not_cached_yet.py", "eval")
        warnings.warn("old_api is deprecated", DeprecationWarning, stacklevel=1)
    assert deprecations.seen() == ["DeprecationWarning: old_api is deprecated"]
