"""Changes to the data that should change the answer only in a known way."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose

import autolik as al

MODEL = al.Model(
    lambda y, x, a, b, scale: stats.logistic.logpdf((y - a - b * x) / scale) - jnp.log(scale),
    {"a": al.real(), "b": al.real(), "scale": al.positive()},
)
DATASETS, ROWS = 300, 24


@pytest.fixture(params=range(3))
def case(request):
    rng = np.random.default_rng(request.param)
    x = rng.normal(size=(DATASETS, ROWS))
    y = rng.normal(size=(DATASETS, 1)) * x + rng.logistic(size=x.shape)
    return rng, y, x, fit(y, x)


def fit(y, x, **options):
    fits = MODEL.fit_many({"y": y, "x": x}, **options)
    return np.column_stack(list(fits.params.values())), np.column_stack(list(fits.se.values()))


def assert_same(found, expected, tolerance=1e-5):
    assert_allclose((found[0] - expected[0]) / expected[1], 0, atol=tolerance)
    assert_allclose(found[1], expected[1], rtol=tolerance)


def test_units(case):
    rng, y, x, expected = case
    of_y, of_x = 10 ** rng.uniform(-12, 12, (2, DATASETS, 1))
    assert_same(fit(y * of_y, x * of_x) / np.hstack([of_y, of_y / of_x, of_y]), expected)


def test_shifts(case):
    rng, y, x, (estimates, errors) = case
    of_y, of_x = 10 ** rng.uniform(0, 7, (2, DATASETS, 1))
    assert_same(fit(y + of_y, x), (estimates + of_y * [1, 0, 0], errors))
    assert_same([part[:, 1:] for part in fit(y, x + of_x)], (estimates[:, 1:], errors[:, 1:]))


def test_order_of_rows(case):
    rng, y, x, expected = case
    order = rng.permutation(ROWS)
    assert_same(fit(y[:, order], x[:, order]), expected, 1e-9)


def test_order_and_company_in_a_batch(case):
    rng, y, x, expected = case
    order = rng.permutation(DATASETS)
    assert_same(fit(y[order], x[order]), [part[order] for part in expected], 1e-12)
    assert_same(fit(y[order[:3]], x[order[:3]]), [part[order[:3]] for part in expected], 1e-12)
    alone = MODEL.fit({"y": y[7], "x": x[7]})
    assert_same(
        [np.array(list(part.values())) for part in (alone.params, alone.se)], [part[7] for part in expected], 1e-9
    )


def test_repeated_rows_and_frequencies(case):
    rng, y, x, _ = case
    frequency = rng.integers(0, 3, y.shape)
    repeated = ([np.repeat(row, times) for row, times in zip(column, frequency, strict=True)] for column in (y, x))
    assert_same(fit(y, x, frequency=frequency), fit(*repeated), 1e-8)


def test_padding(case):
    rng, y, x, expected = case
    places = rng.integers(0, ROWS, 6)
    padded = np.insert(y, places, np.nan, 1), np.insert(x, places, 1e300, 1)
    assert_same(fit(*padded, missing="drop"), expected, 1e-9)
