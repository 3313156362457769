"""What is built for accelerators, on whichever device there is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from densities import LOGISTIC, NORMAL, assert_normal_fit, close, logistic_data, logistic_solution, normal
from scipy import stats

import autolik as al
from autolik._backend.compilation import Retained
from autolik._data import resident
from autolik._runner import run, tiling


@pytest.fixture
def on_device(monkeypatch):
    """Makes JAX arrays that count as an accelerator's, in their own precision."""
    monkeypatch.setattr(resident, "HOST", None)

    def put(array):
        with jax.enable_x64(True):
            return jnp.asarray(array)

    return put


@pytest.fixture
def blocks(monkeypatch):
    """Plans as for an accelerator, and lists the tiling of each block that is run."""
    monkeypatch.setattr(tiling, "on_cpu", lambda: False)
    seen, call = [], Retained.__call__
    monkeypatch.setattr(
        Retained, "__call__", lambda self, shape, *args: seen.append(shape[0]) or call(self, shape, *args)
    )
    return seen


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_device_arrays_stay_on_the_device(rng, on_device, monkeypatch, dtype):
    xs = rng.normal(3, 2, (70, 131)).astype(dtype)
    xs[1], xs[2] = np.nan, 1
    monkeypatch.delattr(resident.Stacked, "read")
    monkeypatch.delattr(resident.Resident, "read")
    with pytest.warns(al.FitWarning):
        fits = NORMAL.fit_many({"value": on_device(xs)}, columns={"x": "value"})
    assert list(fits.status[:4]) == ["converged", "invalid_data", "no_maximum", "converged"]
    close(fits.params["mu"][3:], xs[3:].astype(float).mean(1), 1e-10)
    close(fits.params["sigma"][3:], xs[3:].astype(float).std(1), 1e-10)


def test_inference_on_device_arrays(rng, on_device):
    xs, kept = rng.normal(3, 2, (4, 40)), rng.random((4, 40)) < 0.7
    model = al.Model(lambda x, skip, mu: ~skip * normal(x, mu, 2), {"mu": al.real()})
    fits = model.fit_many({"x": on_device(xs), "skip": on_device(~kept)})
    mean, error = np.mean(xs, 1, where=kept), 2 / np.sqrt(kept.sum(1))
    close(fits.ci(method="profile")["mu"], stats.norm.interval(0.95, mean, error), 1e-5)
    refits = fits[2].bootstrap(4000, seed=0).params["mu"]
    close(refits.std(), xs[2, kept[2]].std() / np.sqrt(kept[2].sum()), 0.1)


def test_float32_steps_end_in_the_float64_answer(rng):
    data = logistic_data(rng)
    beta, inverse = logistic_solution(**data)
    fit = LOGISTIC.fit(data, optimizer="float32", trace=True)
    close(fit.params["beta"], beta, 1e-9)
    close(fit.cov, inverse)
    first = np.linalg.solve(data["x"].T @ data["x"] / 4, data["x"].T @ (data["y"] - 0.5))
    step = fit.trace.params["beta"][1]
    assert 1e-12 < abs(step / np.linalg.norm(step) - first / np.linalg.norm(first)).max() < 1e-5


def test_float32_steps_pass_through_bit_patterns_and_loops(rng):
    def logpdf(x, mu):
        doubled = jax.lax.fori_loop(0, 2, lambda _, total: total + mu, 0.0)
        return -((x - doubled / 2) ** 2) / 2 + jnp.log(jax.scipy.stats.norm.cdf(40 + mu)) + abs(jnp.exp(1j * mu))

    x = rng.normal(size=20)
    close(al.Model(logpdf, {"mu": al.real()}).fit(x, optimizer="float32").params["mu"], x.mean(), 1e-9)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-60), (0, 1e60)])
def test_data_that_float32_cannot_hold_cost_only_time(rng, offset, unit):
    xs = offset + unit * rng.normal(3, 2, (3, 50))
    fits = NORMAL.fit_many(xs, optimizer="float32")
    for fit, x in zip(fits, xs, strict=True):
        assert_normal_fit(fit, x)


def test_an_accelerators_tiles_give_the_same_answers(rng, blocks):
    xs = rng.normal(3, 2, (70_000, 12))
    close(NORMAL.fit_many(xs).params["sigma"], xs.std(1), 1e-9)
    close(NORMAL.fit_many([xs[0], xs[1, :5]]).params["sigma"], [xs[0].std(), xs[1, :5].std()], 1e-9)
    assert all(tiling.chunk == tiling.rows for tiling in blocks)
    assert blocks[0].width > 10_000 > 100 > blocks[-1].width


def test_tiles_are_sized_by_their_work_and_the_free_memory(rng, blocks, monkeypatch):
    monkeypatch.setattr(run, "free_bytes", lambda device: 2**24)
    grid, xs = np.linspace(-1, 1, 200), rng.normal(size=(100, 30))
    model = al.Model(lambda x, mu: -((x - mu - grid) ** 2).mean(), {"mu": al.real()}, start={"mu": 0})
    close(model.fit_many(xs).params["mu"], xs.mean(1), 1e-9)
    assert 1 < blocks[-1].width * xs.shape[1] * len(grid) * 8 < 2**24 / 8


def test_tiles_are_halved_where_memory_runs_out(rng, blocks, monkeypatch):
    def short_of_memory(self, shape, *args, call=Retained.__call__):
        if shape[0].width * shape[0].chunk > most:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return call(self, shape, *args)

    monkeypatch.setattr(Retained, "__call__", short_of_memory)
    model, xs, most = al.Model(lambda x, mu: -((x - mu) ** 2), {"mu": al.real()}), rng.normal(size=(5, 2048)), 2000
    close(model.fit_many(xs).params["mu"], xs.mean(1), 1e-9)
    most = 0
    with pytest.raises(jax.errors.JaxRuntimeError, match="Out of memory"):
        model.fit_many(xs)


def test_estimate_multiplies_in_full_single_precision(rng):
    data = logistic_data(rng)
    fitted = jax.jit(jax.grad(lambda y: al.estimate(LOGISTIC, data | {"y": y}, {"beta": 0.0})["beta"].sum()))
    text = fitted.trace(data["y"].astype(np.float32)).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
