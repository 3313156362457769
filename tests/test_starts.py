"""With no start, the search reaches the maximum that SciPy finds from the truth."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats
from numpy.testing import assert_allclose
from scipy import optimize
from scipy import stats as laws

import autolik as al
from autolik._fitting import maximise

REAL, POSITIVE = al.real(), al.positive()
COUNT = 12


def line(t, height, floor, centre, width, xp=np):
    return floor + height * xp.exp(-(((t - centre) / width) ** 2) / 2)


LINE = al.Model(
    lambda y, t, height, floor, centre, width, sigma: stats.norm.logpdf(
        y, line(t, height, floor, centre, width, jnp), sigma
    ),
    {"height": REAL, "floor": REAL, "centre": REAL, "width": POSITIVE, "sigma": POSITIVE},
)


def assert_reached(fits, logliks, truths):
    """Each log-likelihood is a function of a vector, which SciPy climbs from the truth in relative steps."""
    assert fits.converged.all()
    for fit, loglik, truth in zip(fits, logliks, np.array(truths, float), strict=True):
        with np.errstate(all="ignore"):
            top = -optimize.minimize(lambda u, f=loglik, at=truth: -f(*(at * (1 + u / 1000))), 0 * truth).fun
        assert fit.loglik > top - 1e-6


def assert_least_squares(fits, curve, ys, ts, truths):
    def loglik(y, t):
        return lambda *p: laws.norm.logpdf(y, curve(t, *p), np.sqrt(np.mean((y - curve(t, *p)) ** 2))).sum()

    assert_reached(fits, map(loglik, ys, ts, strict=True), truths)


def spectra(rng, height=5, width=15, rows=100):
    t, centres = np.linspace(400, 700, rows), rng.uniform(430, 670, COUNT)
    truths = [(height, 1, centre, width) for centre in centres]
    return t, rng.normal([line(t, *truth) for truth in truths], 0.3), np.array(truths)


@pytest.mark.parametrize(
    ("height", "width", "t_unit", "y_unit"),
    [(5, 15, 1, 1), (-2, 15, 1, 1), (3, 3, 1, 1), (5, 15, 1e-9, 1e6)],
    ids=["emission", "absorption", "narrow", "units"],
)
def test_a_line_in_a_spectrum(rng, height, width, t_unit, y_unit):
    t, ys, truths = spectra(rng, height, width)
    fits = LINE.fit_many(ys * y_unit, shared={"t": t * t_unit})
    assert_least_squares(fits, line, ys * y_unit, [t * t_unit] * COUNT, truths * [y_unit, y_unit, t_unit, t_unit])


def test_an_answer_depends_on_no_other_dataset(rng):
    t, ys, _ = spectra(rng, height=0.25)  # so faint that the noise has maxima as high
    with pytest.warns(al.FitWarning):
        whole = LINE.fit_many(np.r_[ys, np.full((1, 100), np.nan)], shared={"t": t})[:COUNT]
    some = np.flatnonzero(whole.converged)[::-2]
    assert_allclose(LINE.fit_many(ys[some], shared={"t": t}).params["centre"], whole.params["centre"][some], rtol=1e-6)


def test_ragged_spectra(rng):
    t, ys, truths = spectra(rng)
    kept = [np.sort(rng.permutation(100)[: 70 + 2 * i]) for i in range(COUNT)]
    ys, ts = [y[rows] for y, rows in zip(ys, kept, strict=True)], [t[rows] for rows in kept]
    assert_least_squares(LINE.fit_many({"y": ys, "t": ts}), line, ys, ts, truths)


def test_a_start_decides_which_line_is_meant(rng):
    t = np.linspace(400, 700, 100)
    data = {"y": rng.normal(line(t, 6, 1, 470, 8) + line(t, 3, 0, 630, 8), 0.2), "t": t}
    for options, centre in [({}, 470), ({"fixed": {"width": 8}}, 470), ({"start": {"centre": 625}}, 630)]:
        assert abs(LINE.fit(data, **options).params["centre"] - centre) < 2
    path = LINE.fit(data, start={"centre": 625, "floor": 0.5}, trace=True).trace.params
    assert (path["centre"][0], path["floor"][0]) == (625, 0.5)


def test_two_lorentzian_lines_on_a_slope(rng):
    def curve(t, depth, centre, width, level, slope):
        return level + slope * t - (depth / (1 + ((t - centre) / width) ** 2)).sum(-1)

    def flat(t, *p):
        return p[6] + p[7] * t - sum(p[i] / (1 + ((t - p[2 + i]) / p[4 + i]) ** 2) for i in (0, 1))

    model = al.Model(
        lambda y, t, depth, centre, width, level, slope: stats.norm.logpdf(
            y, curve(t, depth, centre, width, level, slope), 0.1
        ),
        {"depth": al.positive(2), "centre": al.real(2), "width": al.positive(2), "level": REAL, "slope": REAL},
    )
    t = np.linspace(6500, 6600, 200)
    truths = [(1, 3, rng.uniform(6510, 6540), rng.uniform(6560, 6590), 1, 2, -600, 0.1) for _ in range(COUNT)]
    ys = rng.normal([flat(t, *truth) for truth in truths], 0.1)
    fits = model.fit_many(ys, shared={"t": t})
    assert_reached(fits, [lambda *p, y=y: laws.norm.logpdf(y, flat(t, *p), 0.1).sum() for y in ys], truths)
    assert (np.diff(fits.params["centre"]) > 0).all()


def spot(col, row, height, x0, y0, width, background, xp=np):
    return height * xp.exp(-((col - x0) ** 2 + (row - y0) ** 2) / (2 * width**2)) + background


@pytest.mark.parametrize("ready", [False, True])
def test_a_spot_of_light_off_centre(rng, ready):
    own = al.Model(
        lambda photons, col, row, **p: stats.poisson.logpmf(photons, spot(col, row, **p, xp=jnp)),
        {"height": POSITIVE, "x0": REAL, "y0": REAL, "width": POSITIVE, "background": POSITIVE},
    )
    row, col = np.indices((16, 16)).reshape(2, -1)
    truths = [(rng.uniform(20, 300), *rng.uniform(2, 13, 2), 1.2, 10) for _ in range(COUNT)]
    images = rng.poisson([spot(col, row, *truth) for truth in truths])
    fits = (al.models.gaussian_spot() if ready else own).fit_many(images, shared={"col": col, "row": row})
    assert_reached(fits, [lambda *p, k=k: laws.poisson.logpmf(k, spot(col, row, *p)).sum() for k in images], truths)


@pytest.mark.parametrize("ready", [False, True])
def test_clusters_of_unequal_size(rng, ready):
    own = al.Model(
        lambda x, weights, mu, sigma: special.logsumexp(jnp.log(weights) + stats.norm.logpdf(x, mu, sigma)),
        {"weights": al.simplex(3), "mu": al.real(3), "sigma": al.positive(3)},
    )
    apart, nested = (0.7, 0.2, 100, 105, 110, 1, 1, 1), (0.6, 0.2, 100, 102, 114, 3, 0.2, 1)
    truths = np.array([apart, nested] * 3)
    labels = [rng.choice(3, 300, p=[*truth[:2], 1 - truth[:2].sum()]) for truth in truths]
    xs = rng.normal(*(np.take_along_axis(truths, first + np.array(labels), 1) for first in (2, 5)))

    def loglik(x):
        return lambda a, b, *p: np.log(laws.norm.pdf(x[:, None], p[:3], p[3:]) @ [a, b, 1 - a - b]).sum()

    fits = (al.models.normal_mixture(3) if ready else own).fit_many(xs)
    assert_reached(fits, map(loglik, xs), truths)
    assert (np.diff(fits.params["mu"]) > 0).all()


def test_a_bump_in_an_extended_likelihood(rng):
    def extended(x, signal, background, mass, width, xp=jnp, norm=stats.norm):
        return xp.log(signal * norm.pdf(x, mass, width) + background / 600).sum() - signal - background

    model = al.Model(
        lambda x, **p: extended(x, **p),
        {"signal": POSITIVE, "background": POSITIVE, "mass": al.interval(5000, 5600), "width": POSITIVE},
        joint=True,
    )
    truths = [(60, 400, rng.uniform(5100, 5500), width) for width in (2, 15) * 3]
    xs = [np.r_[rng.normal(mass, width, 60), rng.uniform(5000, 5600, 400)] for _, _, mass, width in truths]
    assert_reached(model.fit_many(xs), [lambda *p, x=x: extended(x, *p, np, laws.norm) for x in xs], truths)


def test_a_wave_of_unknown_frequency_with_its_phase_near_the_seam(rng):
    def wave(t, height, frequency, phase, xp=np):
        return height * xp.sin(2 * np.pi * frequency * t + phase)

    model = al.Model(
        lambda y, t, sigma, **p: stats.norm.logpdf(y, wave(t, **p, xp=jnp), sigma),
        {"height": POSITIVE, "frequency": POSITIVE, "phase": al.interval(0, 2 * np.pi), "sigma": POSITIVE},
    )
    t, truths = np.linspace(0, 1e-3, 80), [(1, rng.uniform(2e3, 3e4), phase) for phase in (0.15, 6.15) * 6]
    ys = rng.normal([wave(t, *truth) for truth in truths], 0.1)
    assert_least_squares(model.fit_many(ys, shared={"t": t}), wave, ys, [t] * COUNT, truths)


def test_a_dose_response_in_molar_units_as_a_joint_model(rng):
    dose = np.logspace(-11, -5, 14)

    def hill(dose, bottom, top, half, slope):
        return bottom + (top - bottom) / (1 + (dose / half) ** slope)

    model = al.Model(
        lambda y, sigma, **p: stats.norm.logpdf(y, hill(dose, **p), sigma).sum(),
        {"bottom": REAL, "top": REAL, "half": POSITIVE, "slope": REAL, "sigma": POSITIVE},
        joint=True,
    )
    truths = [(2e3, 3e4, 10 ** rng.uniform(-9, -7), 1.2) for _ in range(COUNT)]
    ys = rng.normal([hill(dose, *truth) for truth in truths], 500)
    assert_least_squares(model.fit_many(ys), hill, ys, [dose] * COUNT, truths)


def test_a_cauchy_location_far_from_zero(rng):
    xs = 500 + rng.standard_cauchy((COUNT, 30))
    xs[:, 0] = 3  # an outlier, with a maximum of its own
    fits = al.Model(lambda x, loc: stats.cauchy.logpdf(x, loc), {"loc": REAL}).fit_many(xs)
    assert_reached(fits, [lambda loc, x=x: laws.cauchy.logpdf(x, loc).sum() for x in xs], [[500]] * COUNT)


def test_a_tame_likelihood_and_a_whole_start_are_not_explored(rng, monkeypatch):
    monkeypatch.setattr(maximise, "explore", None)
    gamma = al.Model(lambda x, a, scale: stats.gamma.logpdf(x, a, scale=scale), {"a": POSITIVE, "scale": POSITIVE})
    assert gamma.fit(rng.gamma(3, size=50)).converged
    t, ys, truths = spectra(rng)
    start = dict(zip(("height", "floor", "centre", "width"), truths.T, strict=True), sigma=0.3)
    assert LINE.fit_many(ys, shared={"t": t}, start=start).converged.all()
