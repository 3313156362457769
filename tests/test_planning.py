"""Power and optimal designs, against statsmodels, closed forms and published designs."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from jax.scipy.stats import norm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from statsmodels.stats.power import NormalIndPower

import autolik as al

REAL, POSITIVE = al.real(), al.positive()
LINEAR, NORMAL = al.models.linear_regression(), al.models.normal()
LOGISTIC = al.Model(
    lambda y, x, a, b: jax.nn.log_sigmoid((2 * y - 1) * (a + b * x)),
    {"a": REAL, "b": REAL},
    response={"y": al.integers(0, 1)},
)
STANDARD, DOSES = {"a": 0, "b": 1}, {"x": (-10, 10)}
DRUG = al.Model(
    lambda y, t, c, slow, fast: norm.logpdf(y, c * (jnp.exp(-slow * t) - jnp.exp(-fast * t))),
    {"c": POSITIVE, "slow": POSITIVE, "fast": POSITIVE},
    response={"y": REAL},
)
THEOPHYLLINE = {"c": 21.8, "slow": 0.05884, "fast": 4.298}


def polynomial(formula, size, over, **options):
    params = {"beta": np.ones(size), "sigma": 1}
    return LINEAR.design(params, over, columns={"x": formula}, fixed=["sigma"], **options)


def test_power_and_sample_size_of_a_mean():
    truth, peer = {"mu": 0.6, "sigma": 2}, NormalIndPower()
    assert_allclose(
        NORMAL.power(truth, {"mu": 0}, n=[20, 90], alpha=0.01), peer.power(0.3, np.array([20, 90]), 0.01, 0)
    )
    assert NORMAL.sample_size(truth, power=0.8, null={"mu": 0}) == np.ceil(peer.solve_power(0.3, None, 0.05, 0.8, 0))
    assert_allclose(NORMAL.power(truth, {"mu": 0.6}, n=5), 0.05)


def test_power_for_two_values():
    truth, null = {"mu": 0.6, "sigma": 2}, {"mu": 0, "sigma": 1.8}
    n = NORMAL.sample_size(truth, null=null)
    expected = scipy.stats.ncx2.sf(scipy.stats.chi2.isf(0.05, 2), 2, np.array([n - 1, n]) * (0.09 + 0.02))
    assert_allclose(NORMAL.power(truth, null, n=[n - 1, n]), expected)
    assert expected[0] < 0.9 <= expected[1]


def test_a_null_on_a_bound_is_tested_on_one_side():
    model = al.Model(lambda x, mu: norm.logpdf(x, mu), {"mu": POSITIVE}, response={"x": REAL})
    assert_allclose(model.power({"mu": 0.5}, {"mu": 0}, n=16), scipy.stats.norm.sf(scipy.stats.norm.isf(0.05) - 2))


def test_power_by_simulation():
    """The likelihood-ratio test of a normal's mean is a t test at another level."""
    critical = np.sqrt(7 * np.expm1(scipy.stats.chi2.isf(0.05, 1) / 8))
    expected = scipy.stats.ncf.sf(critical**2, 1, 7, 8 * 0.7**2)
    found = NORMAL.power({"mu": 0.7, "sigma": 1}, {"mu": 0}, n=8, replicates=10_000, method="lr", seed=0)
    assert_allclose(found, expected, atol=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda truth: NORMAL.power(truth, {"mu": 0}, n=5, method="lr"), "give replicates="),
        (lambda truth: NORMAL.power(truth, {"mu": 0}, n=5, alpha=5), "alpha must lie"),
        (lambda truth: NORMAL.power(truth, {"mu": 0}, n=5, fixed=["mu"]), "mu was fixed"),
        (lambda truth: NORMAL.sample_size(truth, null={"mu": 1}), "null is true"),
        (lambda truth: NORMAL.sample_size(truth, power=90, null={"mu": 0}), "power must lie"),
        (lambda truth: NORMAL.sample_size(truth, {"mu": 0.1}, power=0.9), "give either se="),
    ],
)
def test_power_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call({"mu": 1, "sigma": 1})


def michaelis_menten(y, x, top, k, sigma):
    return norm.logpdf(y, top * x / (k + x), sigma)


ENZYME = al.Model(michaelis_menten, dict.fromkeys(["top", "k", "sigma"], POSITIVE), response={"y": REAL})
D_OPTIMAL = {
    "logistic": (lambda: LOGISTIC.design(STANDARD, DOSES), [-1.5434, 1.5434]),
    "in a huge range": (lambda: LOGISTIC.design(STANDARD, {"x": (-1e5, 3e5)}), [-1.5434, 1.5434]),
    "enzyme": (lambda: ENZYME.design({"top": 1, "k": 2, "sigma": 0.1}, {"x": (0, 10)}), [10 / 7, 10]),
    "Atkinson and others (1993)": (lambda: DRUG.design(THEOPHYLLINE, {"t": (0, 30)}), [0.2288, 1.3886, 18.417]),
    "cubic": (lambda: polynomial("~ poly(t, 3)", 4, {"t": (-1, 1)}), [-1, -(0.2**0.5), 0.2**0.5, 1]),
}


@pytest.mark.parametrize(("find", "points"), D_OPTIMAL.values(), ids=D_OPTIMAL)
def test_d_optimal_designs(find, points):
    design = find()
    assert_allclose(*design.data.values(), points, rtol=2e-4)
    assert_allclose(design.weights, 1 / len(points), rtol=1e-5)
    assert 0.99999 < design.guarantee <= 1


def test_two_covariates():
    """The weights of Kiefer (1961) for the corners, the sides and the centre."""
    design = polynomial("~ u * v + I(u**2) + I(v**2)", 6, {"u": (-1, 1), "v": (-1, 1)})
    assert_allclose([design.data["u"], design.data["v"]], np.indices((3, 3)).reshape(2, 9) - 1, atol=1e-4)
    assert_allclose(design.weights, np.array([0.1458, 0.0802, 0.0962])[[0, 1, 0, 1, 2, 1, 0, 1, 0]], atol=1e-4)


def test_six_rows_on_a_square():
    """Box and Draper (1971)."""
    design = polynomial("~ u * v + I(u**2) + I(v**2)", 6, {"u": (-1, 1), "v": (-1, 1)}, n=6)
    published = {"u": np.array([-1, 1, -1, -0.1315, 1, 0.3944]), "v": np.array([-1, -1, 1, -0.1315, 0.3944, 1])}
    assert len(design.data["u"]) == 6
    assert_allclose(design.efficiency(published), 1, atol=1e-4)


def test_a_optimal_and_one_parameter():
    for options in [{"criterion": "A"}, {"of": "beta[I(t ** 2)]"}]:
        design = polynomial("~ t + I(t**2)", 3, {"t": (-1, 1)}, **options)
        assert_allclose([design.data["t"], design.weights], [[-1, 0, 1], [0.25, 0.5, 0.25]], atol=1e-4)
        assert_allclose(design.crlb["beta"], [2, 2, 4], rtol=1e-4)


def test_a_quantity_whose_best_design_is_singular():
    """The area under the curve, in Atkinson and others (1993)."""
    options = {"over": {"t": (0, 30)}, "of": lambda c, slow, fast: c / slow - c / fast}
    design = DRUG.design(THEOPHYLLINE, **options)
    assert_allclose(design.crlb, 2194, atol=0.5)
    assert_allclose(design.data["t"][design.weights > 1e-3], [0.233, 17.63], rtol=3e-3)
    rows = DRUG.design(THEOPHYLLINE, n=200, **options)
    assert_allclose(DRUG.crlb(THEOPHYLLINE, data=rows.data, of=options["of"]), rows.crlb)
    assert 0.97 < rows.guarantee <= 2194.5 / 200 / rows.crlb


def logistic_determinant(x, weights, a=0.0):
    p = 1 / (1 + np.exp(-a - x))
    return np.linalg.det(np.vander(x, 2).T * weights * p * (1 - p) @ np.vander(x, 2))


def test_efficiency():
    design, x = LOGISTIC.design(STANDARD, DOSES), np.linspace(-4, 4, 9)
    best = logistic_determinant(np.array([-1.543405, 1.543405]), 0.5)
    assert_allclose(design.efficiency({"x": x}), np.sqrt(logistic_determinant(x, 1 / 9) / best))
    assert design.efficiency({"x": np.ones(5)}) == 0
    assert_allclose(design.efficiency(design), 1)


def test_a_robust_design_meets_the_equivalence_theorem():
    a, x = np.linspace(-3, 3, 7), np.linspace(-10, 10, 101)
    design = LOGISTIC.design({"a": a, "b": 1}, DOSES, robust=True)

    def worth(extra, share):
        places, weights = np.append(design.data["x"], extra), np.append(design.weights * (1 - share), share)
        return np.mean([np.log(logistic_determinant(places, weights, one)) for one in a])

    assert max(worth(extra, 1e-4) for extra in x) < worth(0, 0) + 1e-9
    assert design.crlb["a"].shape == a.shape


def test_a_second_stage_fills_what_the_first_left():
    design = LOGISTIC.design(STANDARD, DOSES, data={"x": np.full(10, 1.5434)}, n=10)
    assert_allclose(design.data["x"], np.full(10, -1.5434), rtol=1e-4)
    both = LOGISTIC.crlb(STANDARD, data={"x": np.repeat([-1.5434, 1.5434], 10)})
    assert_allclose(list(design.crlb.values()), list(both.values()), rtol=1e-4)


def test_rows_from_a_table_are_orthogonal_where_they_can_be():
    table = pd.MultiIndex.from_product([["low", "high"]] * 6, names=list("abcdef")).to_frame(index=False)
    design = polynomial("~ a + b + c + d + e + f", 7, table, n=8)
    signs = np.column_stack([np.ones(8), np.where(pd.DataFrame(design.data) == "low", -1, 1)])
    assert_allclose(signs.T @ signs, 8 * np.eye(7))
    assert_allclose(design.guarantee, 1)


def test_a_range_for_each_entry_of_a_row():
    design = al.models.poisson_regression().design({"beta": [0, -1]}, {"x": ([1, 0], [1, 9])})
    assert_allclose(design.data["x"], [[1, 0], [1, 2]], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": {"x": np.zeros(4)}}, "no design in this region can identify b"),
        ({"over": {"x": [0, 1]}}, "a range or two candidates"),
        ({"over": {"x": (0, np.inf)}}, "must be finite and rise"),
        ({"over": {"z": (0, 1)}}, "'x'"),
        ({"n": 1}, "cannot identify 2 parameters"),
        ({"criterion": "E"}, "criterion must be"),
        ({"of": lambda a: 0 * a}, "of must change"),
        ({"params": {"a": [0, 1], "b": 1}}, "robust=True"),
    ],
)
def test_a_design_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        LOGISTIC.design(**{"params": STANDARD, "over": DOSES} | options)


@pytest.mark.parametrize("over", [DOSES, {"x": np.arange(-5, 6)}])
def test_the_plot_touches_its_bound_at_the_design(over):
    curve, points, _ = al.plot.design(LOGISTIC.design(STANDARD, over), ax=Figure().subplots()).lines
    assert_allclose([curve.get_ydata().max(), *points.get_ydata()], 1, rtol=1e-6)


def test_the_plot_of_two_ranges():
    ax = al.plot.design(polynomial("~ u * v", 4, {"u": (0, 1), "v": (2, 3)}), ax=Figure().subplots())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("u", "v")
    assert_allclose(ax.lines[0].get_xydata(), [[0, 2], [0, 3], [1, 2], [1, 3]])
