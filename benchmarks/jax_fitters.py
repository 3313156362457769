"""autolik and the two ways of doing its job by hand in JAX.

Each takes a workload as a template. The function that it returns goes from NumPy data to NumPy estimates and
covariances, in float64, and gives each dataset's maximised log-likelihood.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import autolik as al


def model_of(work):
    domains = {name: al.positive if name in work.positive else al.real for name in work.start}
    return al.Model(work.logpdf, {name: domains[name](values.shape[1:]) for name, values in work.start.items()})


def autolik(template):
    model = model_of(template)

    def fit(work):
        if work.datasets > 1:
            fits = model.fit_many(work.data, shared=work.shared, start=work.start)
        else:
            data, start = jax.tree.map(lambda array: array[0], (work.data, work.start))
            fits = model.fit(data | work.shared, start=start)
        np.asarray(fits.cov)
        return np.where(fits.converged, fits.loglik, np.nan).ravel()

    return fit


def _damped_newton(loss, guess, rows):
    def iterate(state):
        x, _, steps = state
        (here, gradient), (values, vectors) = jax.value_and_grad(loss)(x), jnp.linalg.eigh(jax.hessian(loss)(x))
        direction = vectors @ (gradient @ vectors / jnp.maximum(abs(values), 1e-8))
        decrement = gradient @ direction

        def rejected(t):
            return ~(loss(x - t * direction) <= here - 1e-4 * t * decrement + 1e-12 * abs(here)) & (t > 1e-9)

        return x - jax.lax.while_loop(rejected, lambda t: t / 2, 1.0) * direction, decrement, steps + 1

    return jax.lax.while_loop(lambda state: (state[1] > 1e-8) & (state[2] < 50), iterate, (guess, jnp.inf, 0))[0]


def _bfgs(loss, guess, rows):
    import optimistix

    return optimistix.minimise(lambda x, _: loss(x) / rows, optimistix.BFGS(1e-6, 1e-6), guess, throw=False).value


def _under_vmap(minimise, template):
    def on_positive(function, params):
        return {name: function(value) if name in template.positive else value for name, value in params.items()}

    def fit_one(start, data, shared):
        guess, unravel = ravel_pytree(on_positive(jnp.log, start))

        def loss(x):
            return -jax.vmap(lambda row: template.logpdf(**row, **on_positive(jnp.exp, unravel(x))))(
                data | shared
            ).sum()

        best = minimise(loss, guess, len(next(iter(data.values()))))
        return best, jnp.linalg.inv(jax.hessian(loss)(best)), -loss(best)

    fit_all = jax.jit(jax.vmap(fit_one, (0, 0, None)))

    def fit(work):
        with jax.enable_x64(True):
            return jax.device_get(fit_all(work.start, work.data, work.shared))[2]

    return fit


newton = partial(_under_vmap, _damped_newton)
optimistix = partial(_under_vmap, _bfgs)
