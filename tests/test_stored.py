"""Fits that version 0.2.0 pickled still open, with all their numbers."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

FOLDER = Path(__file__).parent / "stored"
NUMBERS = json.loads((FOLDER / "numbers.json").read_text())


@pytest.mark.parametrize("name", NUMBERS)
def test_a_released_pickle_keeps_every_number(name):
    fit, expected = pickle.loads((FOLDER / f"{name}.pickle").read_bytes()), dict(NUMBERS[name])
    stored, shown = (pd.read_csv(io.StringIO(text)) for text in (expected.pop("frame"), fit.to_frame().to_csv()))
    pd.testing.assert_frame_equal(shown, stored, rtol=1e-10)
    for field in ("names", "status"):
        assert_array_equal(getattr(fit, field), expected.pop(field))
    for field, value in expected.items():
        found = getattr(fit, field)
        pairs = [(found[key], value[key]) for key in value] if isinstance(value, dict) else [(found, value)]
        for number, wanted in pairs:
            assert_allclose(number, np.array(wanted, float), rtol=1e-14)
    assert str(fit) and fit.explain() and fit.ci()
