import runpy

import pytest
from helpers import ROOT

STALE = "docs/reference/operators.md is out of date; run `python docs/generate_operators.py`"


@pytest.mark.slow
def test_the_page_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "generate_operators.py"))
    written, fresh = script["PAGE"].read_text("utf-8").splitlines(), script["page"]().splitlines()
    assert len(written) == len(fresh), STALE
    errors = len(script["PRESETS"])
    for old, new in zip(written, fresh, strict=True):
        old, new = (line.strip("| ").split(" | ") for line in (old, new))
        if len(old) == len(new) == 1 + 2 * errors:
            # The last bit of NumPy's float64 functions varies with the CPU, and can tip a rounding.
            for column in range(-errors, 0):
                a, b = old[column], new[column]
                if a.isdigit() and b.isdigit() and abs(int(a) - int(b)) <= 1:
                    new[column] = a
        assert old == new, STALE
