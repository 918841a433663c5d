"""Each report says whether a cause lies in the lowering or in the runtime."""

import pytest
from report_records import bumped, wrong
from support import result
from test_report import AS_TEXT


@pytest.mark.parametrize("form", AS_TEXT)
def test_a_cause_shows_its_side(form):
    for side, other in [("lowering", "runtime"), ("runtime", "lowering")]:
        text = AS_TEXT[form](bumped((result(), wrong(side=side))))
        assert f"side: {side};" in text and f"side: {other}" not in text
