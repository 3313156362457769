"""A model follows the present value of all that it reads. A fit keeps the values and the data that it was made with."""

import copy
import functools
import pickle
import sys
import threading
import types
from dataclasses import dataclass

import dask
import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from densities import NORMAL, close
from jax import lax

import autolik as al

X, MU = np.array([1.0, 2.0, 6.0]), {"mu": al.real()}
SHIFT = 0.0
SETTINGS = types.ModuleType("settings")


def shifted(x):
    return x - SHIFT


def step(total, x):
    return total + x - SHIFT, None


def set_global(value):
    setattr(sys.modules[__name__], "SHIFT", value)  # noqa: B010


@dataclass(slots=True)
class Instrument:
    shift: float = 0.0

    @property
    def offset(self):
        return self.shift

    def correct(self, x):
        return x - self.offset


def in_a_cell():
    shift = 0.0

    def change(value):
        nonlocal shift
        shift = value

    return lambda x: x - shift, change


def held_by(holder, read, write):
    return lambda x: x - read(holder), functools.partial(write, holder)


def by_attribute(holder):
    return held_by(holder, lambda h: h.shift, lambda h, value: setattr(h, "shift", value))


def by_method():
    instrument = Instrument()
    return instrument.correct, lambda value: setattr(instrument, "shift", value)


def in_a_long_array(size):
    return held_by(np.zeros(size), lambda array: array[size // 3], lambda array, value: array.put(size // 3, value))


WAYS = {
    "a global": lambda: (shifted, set_global),
    "a jitted helper": lambda: (jax.jit(shifted), set_global),
    "the body of a scan": lambda: (lambda x: lax.scan(step, 0.0, x[None])[0], set_global),
    "a cell": in_a_cell,
    "a method": by_method,
    "a class": lambda: by_attribute(type("Settings", (), {})),
    "a module": lambda: (lambda x: x - SETTINGS.shift, lambda value: setattr(SETTINGS, "shift", value)),
    "what cannot be pickled": lambda: by_attribute(types.SimpleNamespace(lock=threading.Lock())),
    "an array": lambda: held_by(np.zeros(3), lambda a: jnp.sum(a * jnp.ones(3)), lambda a, value: a.put(1, value)),
    "a long array": lambda: in_a_long_array(10_000),
    "a very long array": lambda: in_a_long_array(5_000_000),
    "a JAX array": lambda: held_by({}, lambda d: d["shift"], lambda d, value: d.update(shift=jnp.array(value))),
    "a frame": lambda: held_by(
        pd.DataFrame({"a": [0.0]}), lambda f: f["a"].sum(), lambda f, v: f.iat.__setitem__((0, 0), v)
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_density_follows_what_it_reads(way):
    correct, change = WAYS[way]()
    model = al.Model(lambda x, mu: mu * correct(x), MU)
    for shift in (0.0, 2.0, 0.0):
        change(shift)
        assert model.loglik({"mu": 1}, X) == (X - shift).sum()


def test_a_density_follows_an_earlier_fit():
    line = al.Model(lambda y, x, beta: -((y - x @ beta) ** 2), {"beta": al.real(like="x")})
    whole = al.Model(lambda x, mu: mu * (x - fit.params["beta"][0]), MU)
    part = al.Model(lambda x, mu: mu * (x - params["beta"][0]), MU)
    for shift in range(3):
        fit = line.fit({"y": X + shift}, columns={"x": "~ 1"})
        params = fit.params
        close([model.loglik({"mu": 1}, X) for model in (whole, part)], -3 * shift)
    params["beta"] = params["beta"].copy()
    for params["beta"][0] in (1, 2):
        close(part.loglik({"mu": 1}, X), 9 - 3 * params["beta"][0])


def test_a_change_that_has_no_bearing_compiles_nothing(caplog):
    log = {"fits": [], "lock": threading.Lock(), "scale": 2.0}
    model = al.Model(lambda x, mu: lax.cond(x > 0, lambda: -log["scale"] * (x - mu) ** 2, lambda: mu), MU)
    log["fits"].append(model.fit(X, start={"mu": 0}))
    with jax.log_compiles():
        close(model.fit(X + 1, start={"mu": 0}).params["mu"], 4)
    assert "Compiling" not in caplog.text


def test_a_prior_is_followed_and_an_earlier_fit_keeps_its_own():
    penalty, fits = 0, {}
    model = al.Model(lambda x, mu: -((x - mu) ** 2) / 2, MU, log_prior=lambda mu: -penalty * mu**2 / 2)
    for penalty in (1, 6):
        fits[penalty] = model.fit(X)
    for penalty, fit in list(fits.items()):
        expected = 9 / (3 + penalty) + np.array([-1, 1]) * 1.959964 / np.sqrt(3 + penalty)
        penalty = 100
        close(fit.ci(method="profile")["mu"], expected)
        close(fit.derive(lambda mu: 2 * mu).ci(method="profile"), 2 * expected)


def test_a_start_function_is_followed():
    side = [1.0]
    model = al.Model(lambda x, mu: -((x - mu**2) ** 2), MU)

    def start(x):
        return {"mu": side[0] * x.mean()}

    for side[0] in (1.0, -1.0):
        close(model.fit(X, start=start).params["mu"], side[0] * np.sqrt(3))


def test_a_sampler_is_followed_and_refused_to_an_earlier_fit():
    known = {"sd": 1.0}
    model = al.Model(
        lambda x, mu: jax.scipy.stats.norm.logpdf(x, mu, known["sd"]),
        MU,
        response={"x": al.real()},
        sample=lambda key, mu: mu + known["sd"] * jax.random.normal(key),
    )
    fit, before = model.fit(X), model.simulate({"mu": 0}, 5, seed=0)
    known["sd"] = 10.0
    close(model.simulate({"mu": 0}, 5, seed=0), 10 * before)
    with pytest.raises(ValueError, match="have changed since the fit"):
        fit.bootstrap(5, "parametric")


@pytest.mark.parametrize("edit", ["one value", "two signs", "a swap"])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_any_edit_to_the_data_is_noticed(edit, layout, rng):
    xs = np.array(rng.normal(size=(6000, 100)), order=layout)
    fits = NORMAL.fit_many(xs, start={"mu": 0, "sigma": 1})
    row = xs[5432]
    row[7:9] = {"one value": [np.nextafter(row[7], 9), row[8]], "two signs": -row[7:9], "a swap": row[[8, 7]]}[edit]
    for edited in (fits, fits[5432], fits[5000:][432]):
        with pytest.raises(ValueError, match="have since been changed"):
            edited.with_covariance("sandwich")
    close(fits[0].with_covariance("sandwich").se["mu"], xs[0].std() / 10)


def test_an_edit_to_one_dataset_or_a_shared_column_is_noticed(rng):
    x, counts = rng.normal(size=1000), np.ones(1000)
    fits = [NORMAL.fit(x), NORMAL.fit_many(rng.normal(size=(2, 1000)), frequency=counts)]
    x[7] = counts[7] = 3
    for fit in fits:
        with pytest.raises(ValueError, match="have since been changed"):
            fit.ci(method="profile")


def test_an_edit_behind_a_dask_array_is_noticed(rng):
    xs = rng.normal(size=(4, 30))
    lazily_read = da.from_delayed(dask.delayed(lambda: xs)(), xs.shape, float)
    fits = NORMAL.fit_many(lazily_read)
    close(fits[0].with_covariance("sandwich").se["mu"], xs[0].std() / np.sqrt(30))
    xs[1, 7] += 1
    with pytest.raises(ValueError, match="have since been changed"):
        fits.with_covariance("sandwich")


def test_ready_models_and_those_made_from_them_can_be_pickled():
    models = [al.models.exponential().censored(), al.models.normal_mixture(k=2)]
    exponential, mixture = pickle.loads(pickle.dumps(models))
    close(exponential.fit({"low": X, "high": [1, 2, np.inf]}).params["rate"], 2 / 9)
    assert repr(mixture) == "Model(normal_mixture: x | weights, mu, sigma)"


def test_a_shallow_copy_keeps_the_model_and_the_data():
    fit = copy.copy(al.models.exponential().fit([1.0, 3.0]))
    close(fit.test({"rate": 1}, "lr").statistic, 4 - 4 * np.log(2))
