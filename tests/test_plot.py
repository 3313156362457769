"""What the plots draw, against closed forms and SciPy."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import autolik as al
from autolik import plot

RNG = np.random.default_rng(0)
X, EXPOSURE = RNG.normal(3, 2, 30), RNG.uniform(1, 5, 30)
COUNTS = RNG.poisson(2 * EXPOSURE)
MEANS = COUNTS.sum() / EXPOSURE.sum() * EXPOSURE
NORMAL = al.models.normal()
# With a `constant` other than zero the density is not normalised, and nothing more has to be compiled.
POISSON = al.Model(
    lambda y, t, constant, rate: y * jnp.log(rate * t) - rate * t - gammaln(y + 1) + constant,
    {"rate": al.positive()},
    response={"y": al.counts()},
)


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def normal():
    return NORMAL.fit(X)


@pytest.fixture(scope="module")
def poisson():
    return POISSON.fit({"y": COUNTS, "t": EXPOSURE, "constant": np.zeros(30)})


@pytest.fixture(scope="module")
def study():
    coin = al.Model(
        lambda y, p: jnp.log(jnp.where(y == 1, p, 1 - p)), {"p": al.unit()}, response={"y": al.integers(0, 1)}
    )
    estimators = {"_$first^$": lambda y: {"p": y[0]}}
    return al.study(coin, {"p": 0.4}, n=[64, 32], replicates=4000, estimators=estimators, seed=0)


def line(ax, label):
    (found,) = (line for line in ax.lines if line.get_label().startswith(label))
    return found.get_xydata().T


def bars(ax):
    """Their left edges, right edges and areas."""
    left, _, width, height = np.transpose([bar.get_bbox().bounds for bar in ax.patches])
    return left, left + width, width * height


def normal_profile(mu):
    return -len(X) / 2 * np.log1p((mu - X.mean()) ** 2 / X.var())


def test_a_density_over_its_histogram(normal, ax):
    assert plot.fit_over_data(normal, ax=ax) is ax
    x, height = line(ax, "fit")
    assert_allclose(height, stats.norm.pdf(x, X.mean(), X.std()), rtol=1e-6)
    left, _, areas = bars(ax)
    assert_allclose(areas, np.histogram(X, [*left, np.inf])[0] / len(X))


def test_probabilities_are_averaged_over_the_covariates(poisson, ax):
    y, height = line(plot.fit_over_data(poisson, ax=ax), "fit")
    assert_allclose(height, stats.poisson.pmf(y[:, None], MEANS).mean(1), rtol=1e-6)
    left, right, areas = bars(ax)
    assert_allclose(left % 1, 0.5)
    assert_allclose(areas, ((left < COUNTS[:, None]) & (COUNTS[:, None] < right)).mean(0))


def test_normal_quantiles(normal, ax):
    expected, observed = line(plot.qq(normal, ax=ax), "data")
    assert_allclose(expected, stats.norm.ppf((np.arange(30) + 0.5) / 30, X.mean(), X.std()), atol=1e-5)
    assert_allclose(observed, np.sort(X))


def test_quantile_residuals_of_counts(poisson, ax):
    expected, residuals = line(plot.qq(poisson, ax=ax, seed=1), "data")
    within_step = np.random.default_rng(1).uniform(size=30) * stats.poisson.pmf(COUNTS, MEANS)
    assert_allclose(expected, stats.norm.ppf((np.arange(30) + 0.5) / 30))
    assert_allclose(residuals, np.sort(stats.norm.ppf(stats.poisson.cdf(COUNTS, MEANS) - within_step)), atol=1e-5)


def test_frequencies_count_and_dropped_rows_do_not(ax):
    fit = al.models.binomial().fit({"x": [0, 1, np.nan, 2], "trials": 2}, frequency=[5, 3, 9, 2], missing="drop")
    plot.fit_over_data(fit, ax=ax)
    assert_allclose(bars(ax)[2], [0.5, 0.3, 0.2])
    assert_allclose(line(ax, "fit")[1][:3], stats.binom.pmf([0, 1, 2], 2, 0.35), rtol=1e-6)


def test_profile_of_a_normal_mean(normal, ax):
    mu, height = line(plot.profile(normal, "mu", level=0.9, ax=ax), "profile")
    threshold = -stats.chi2.ppf(0.9, 1) / 2
    assert_allclose(height, normal_profile(mu), atol=1e-8)
    assert_allclose(line(ax, "Wald")[1], -15 * (mu - X.mean()) ** 2 / X.var(), atol=1e-6)
    assert_allclose(line(ax, "90%")[1], threshold)
    assert max(height[0], height[-1]) < threshold


@pytest.mark.filterwarnings("ignore::autolik.FitWarning")
def test_profile_from_a_bound(ax):
    fit = POISSON.fit({"y": np.zeros(30, int), "t": EXPOSURE, "constant": np.zeros(30)})
    rate, height = line(plot.profile(fit, ax=ax), "profile")
    assert rate[0] == 0
    assert_allclose(height[1:], -rate[1:] * EXPOSURE.sum(), rtol=1e-8)


@pytest.mark.filterwarnings("ignore::autolik.FitWarning")
def test_profile_under_separation_needs_values(ax):
    fit = al.Model(lambda y, b: y * b - jnp.logaddexp(0, b), {"b": al.real()}).fit(np.ones(10))
    with pytest.raises(ValueError, match="values="):
        plot.profile(fit)
    b, height = line(plot.profile(fit, values=[0, 2, 5], ax=ax), "profile")
    assert_allclose(height, 10 * special.log_expit(b), atol=1e-6)


def test_contours_of_a_normal(normal, ax):
    plot.contours(normal, levels=[0.95, 0.5], ax=ax)
    for level, path in zip([0.5, 0.95], ax.collections[0].get_paths(), strict=True):
        mu, sigma = path.vertices.T
        fall = stats.norm.logpdf(X, X.mean(), X.std()).sum() - stats.norm.logpdf(X[:, None], mu, sigma).sum(0)
        assert_allclose(stats.chi2.cdf(2 * fall, 2), level, atol=0.005)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("mu", "sigma")


def test_contours_follow_a_narrow_ridge(ax):
    year = 2000.0 + np.arange(30)
    model = al.Model(lambda y, year, a, b: -((y - a - b * year) ** 2) / 2, {"a": al.real(), "b": al.real()})
    (path,) = plot.contours(model.fit({"y": X, "year": year}), levels=0.95, ax=ax).collections[0].get_paths()
    a, b = path.vertices.T
    least = np.polyfit(year, X, 1, full=True)[1]
    assert_allclose(((X - a[:, None] - b[:, None] * year) ** 2).sum(1) - least, stats.chi2.ppf(0.95, 2), rtol=0.03)
    assert_allclose(np.ptp(b), 2 * np.sqrt(stats.chi2.ppf(0.95, 2) / (30 * year.var())), rtol=0.02)


def test_sampling_distribution_of_a_proportion(study, ax):
    p, height = line(plot.sampling_distribution(study, ax=ax), "normal limit")
    assert_allclose(height, stats.norm.pdf(p, 0.4, np.sqrt(0.24 / 64)), rtol=1e-6)
    left, right, areas = bars(ax)
    assert_allclose(64 * left % 1, 0.5, atol=1e-3)  # bars that cut the lattice unevenly would make a comb
    assert_allclose(areas, stats.binom.cdf(64 * right, 64, 0.4) - stats.binom.cdf(64 * left, 64, 0.4), atol=0.02)


def test_variance_against_the_bound(study, ax):
    plot.variance_against_bound(study, ax=ax)
    assert_allclose(line(ax, "Cramér"), [[32, 64], [0.24 / 32, 0.24 / 64]], rtol=1e-6)
    mle, first = (points.lines[0].get_ydata().astype(float) for points in ax.containers)
    assert_allclose(mle, [0.24 / 32, 0.24 / 64], rtol=0.1)
    assert_allclose(first, 0.24, rtol=0.1)


def test_labels_are_plain_text(study):
    for ax in (plot.variance_against_bound(study), plot.sampling_distribution(study, estimator="_$first^$")):
        ax.figure.canvas.draw()  # as mathtext, this name would raise
        assert any("_$first^$" in text.get_text() for text in [ax.xaxis.label, *ax.get_legend().get_texts()])
        pyplot.close(ax.figure)


@pytest.mark.parametrize("draw", [plot.fit_over_data, plot.qq, plot.profile, plot.contours])
def test_a_batch_and_a_failed_fit_are_refused(draw):
    with pytest.warns(al.FitWarning):
        fits = NORMAL.fit_many([X, np.full(30, np.nan)])
    with pytest.raises(ValueError, match=r"fits\[0\]"):
        draw(fits)
    with pytest.raises(ValueError, match="invalid_data"):
        draw(fits[1])
    assert not pyplot.get_fignums()


def test_other_refusals_say_what_to_do(normal, poisson, study):
    no_response = al.Model(lambda x, rate: jnp.log(rate) - rate * x, {"rate": al.positive()}).fit(EXPOSURE)
    no_constant = POISSON.fit({"y": COUNTS, "t": EXPOSURE, "constant": np.ones(30)})
    for draw, message in [
        (lambda: plot.qq(no_response), "response="),
        (lambda: plot.fit_over_data(no_constant), "does not integrate to 1"),
        (lambda: plot.profile(normal), "one of 'mu', 'sigma'"),
        (lambda: plot.contours(normal, "mu", "mu"), "one of 'sigma'"),
        (lambda: plot.contours(normal, levels=95), "between 0 and 1"),
        (lambda: plot.contours(poisson), "two free parameters"),
        (lambda: plot.sampling_distribution(study, n=10), "one of 32, 64"),
        (lambda: plot.variance_against_bound(normal), "al.study"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()


def test_matplotlib_is_not_imported_until_it_is_needed():
    code = "import sys, autolik.plot; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_profile_follows_a_sandwich(ax, rng):
    x = rng.normal(0, 3, 40)
    fit = al.Model(lambda x, mu: -((x - mu) ** 2) / 2, {"mu": al.real()}).fit(x).with_covariance("sandwich")
    mu, height = line(plot.profile(fit, ax=ax), "profile")
    assert_allclose(height, -20 * (mu - x.mean()) ** 2 / x.var(), atol=1e-8)


def test_a_prediction_draws_its_bands_over_the_data(rng):
    t = rng.uniform(size=40)
    rows = {"t": t, "side": np.where(np.arange(40) < 25, "left", "right"), "y": t + rng.normal(size=40)}
    fit = al.models.linear_regression().fit(rows, columns={"x": "~ t + side"})
    ax = al.plot.prediction(fit, data=rows, at={"side": "right"})
    (along, mean), (shown, _), (faint, _) = (line.get_data() for line in ax.lines)
    assert_allclose(mean, fit.params["beta"] @ [along**0, along, along**0])
    assert (shown.tolist(), faint.tolist()) == (t[25:].tolist(), t[:25].tolist())
    low, high = fit.prediction_interval({"t": along, "side": ["right"] * len(along)})
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [low.min(), high.max()])
    with pytest.raises(ValueError, match="give it as data="):
        al.plot.prediction(fit)
