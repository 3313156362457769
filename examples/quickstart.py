"""Write a log-density, and get estimates with Cramér-Rao bounds: for one dataset, for 14, and for 100,000."""

import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

import autolik as al

DATA = Path(__file__).parent / "data"


def poisson(x, rate):
    return x * jnp.log(rate) - rate - gammaln(x + 1)


def gev(x, loc, scale, shape):
    z = (x - loc) / scale
    u = z * al.special.log1p_ratio(shape * z)  # log(1 + shape z) / shape, but smooth through a shape of 0
    return -jnp.log(scale) - (1 + shape) * u - jnp.exp(-u)


def gamma(x, shape, rate):
    return shape * jnp.log(rate) - gammaln(shape) + (shape - 1) * jnp.log(x) - rate * x


def read(name):
    return np.genfromtxt(DATA / name, delimiter=",", names=True, dtype=None)


print("Deaths by horse kick per year in 14 Prussian army corps, 1875-1894 (Bortkiewicz 1898)\n")
kicks = read("horse_kicks.csv")
fits = al.Model(poisson, {"rate": al.positive()}).fit_many({"x": kicks["deaths"], "corps": kicks["corps"]}, by="corps")
print(f"{'corps':<6}{'rate':>7}{'se':>8}{'bound on variance':>20}")
for corps, fit in zip(fits.index, fits, strict=True):
    print(f"{corps:<6}{fit.params['rate']:>7.2f}{fit.se['rate']:>8.3f}{fit.crlb['rate']:>20.4f}")

print("\nAnnual maximum sea levels at Port Pirie in metres, 1923-1987 (Coles 2001)\n")
fit = al.Model(gev, {"loc": al.real(), "scale": al.positive(), "shape": al.real()}).fit(read("port_pirie.csv")["level"])
print(fit)
print("Bounds on variance:", ", ".join(f"{name} {bound:.3g}" for name, bound in fit.crlb.items()))

print("\n100,000 simulated gamma datasets of 200 observations each\n")
truth, n = {"shape": 3.0, "rate": 2.0}, 200
xs = np.random.default_rng(0).gamma(truth["shape"], 1 / truth["rate"], (100_000, n))
model = al.Model(gamma, {"shape": al.positive(), "rate": al.positive()}, response={"x": al.positive()})
model.fit_many(xs)  # this call compiles, so the next one is timed
began = time.perf_counter()
fits = model.fit_many(xs)
seconds = time.perf_counter() - began
print(
    f"{len(fits) / seconds:,.0f} fits a second, after a first call that compiles. {fits.converged.sum():,} converged.\n"
)

bounds = model.crlb(truth, n=n)
print(f"{'':<6}{'truth':>7}{'mean':>8}{'variance':>10}{'bound':>9}")
for name, estimates in fits.params.items():
    print(f"{name:<6}{truth[name]:>7.3f}{estimates.mean():>8.3f}{estimates.var():>10.4f}{bounds[name]:>9.4f}")
print("\nThe variance approaches the bound as the number of observations grows.")
