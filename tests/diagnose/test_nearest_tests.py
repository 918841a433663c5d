"""Which of a repository's tests a bump may add by itself."""

import pytest

from harness.diagnose.bump.nearest_tests import _nearest
from harness.envs.code_change import ChangedFile
from harness.results.changed_code import PYTHON


@pytest.mark.parametrize(("sdk", "chosen"), [("", 1), ("sdk", 3)])
def test_no_test_is_added_that_would_download_qualcomms_sdk(monkeypatch, sdk, chosen):
    monkeypatch.setenv("QNN_SDK_ROOT", sdk)
    changed = ChangedFile("executorch", "exir/shared.py", ("executorch/exir/shared.py",), PYTHON)
    plain = b"# Copyright Qualcomm\nimport executorch.exir.shared\n"
    sources = {
        "exir/tests/test_plain.py": plain,
        "exir/tests/test_users.py": plain + b"import executorch.backends.qualcomm",
        "backends/qualcomm/tests/test_own.py": plain,
    }
    found = [near.path for near in _nearest("executorch", [changed], sources)]
    assert found == list(sources)[:chosen]
