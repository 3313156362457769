"""The image of a point source."""

import jax.numpy as jnp
from jax import Array

from autolik._fitting.starts.functions import provisional
from autolik._model import Model
from autolik._parameters.domains import counts, positive, real
from autolik.models._formulas import POISSON, Guess, poisson_logpdf
from autolik.models._ready import ready


@ready
def gaussian_spot() -> Model:
    """The `photons` counted in the pixel at `col` and `row`, from a round Gaussian spot on a flat background.

    The count is SciPy's ``poisson(mean)``, where
    ``mean = height exp(-((col - x0)² + (row - y0)²) / (2 width²)) + background``. The spot is sampled at the pixel's
    centre, not integrated over its area. `x0`, `y0` and `width` are in the units of `col` and `row`.
    """

    def mean(col: Array, row: Array, height: Array, x0: Array, y0: Array, width: Array, background: Array) -> Array:
        return height * jnp.exp(-((col - x0) ** 2 + (row - y0) ** 2) / (2 * width**2)) + background

    def gaussian_spot(photons: Array, col: Array, row: Array, **spot: Array) -> Array:
        return poisson_logpdf(photons, mean(col, row, **spot))

    @provisional
    def start(photons: Array, col: Array, row: Array) -> Guess:
        background = jnp.maximum(photons.mean(where=photons <= photons.mean()), photons.mean() / 100)
        bright = jnp.maximum(photons - photons.mean(), 0) ** 2  # squared, so that noise far from the spot counts little
        x0, y0 = jnp.average(col, weights=bright), jnp.average(row, weights=bright)
        width = jnp.sqrt(jnp.average((col - x0) ** 2 + (row - y0) ** 2, weights=bright))
        return {"height": photons.max() - background, "x0": x0, "y0": y0, "width": width, "background": background}

    return Model(
        gaussian_spot,
        {"height": positive(), "x0": real(), "y0": real(), "width": positive(), "background": positive()},
        start=start,
        response={"photons": counts()},
        sample=lambda key, **given: POISSON["sample"](key, mean(**given)),
        logcdf=lambda photons, **given: POISSON["logcdf"](photons, mean(**given)),
        logsf=lambda photons, **given: POISSON["logsf"](photons, mean(**given)),
    )
