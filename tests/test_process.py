"""How fits behave in a process: limits, threads, memory and Ctrl-C."""

import gc
import os
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import jax.numpy as jnp
import numpy as np
import pytest
from densities import NORMAL, assert_normal_fit, close, normal, poisson

import autolik as al
from autolik._compiler.graph import Node
from autolik._data.batch import Stacked
from autolik._runner import run


def test_too_many_parameters_are_refused():
    with pytest.raises(ValueError, match=r"100,000 parameters.*limit is 4,096"):
        al.Model(lambda x, beta: x @ beta, {"beta": al.real(100_000)})
    with pytest.raises(ValueError, match="limit is 4,096"):
        al.Model(lambda x, beta: x @ beta, {"beta": al.real(like="x")}).fit(np.ones((2, 5000)))


def test_too_many_matrices_are_refused():
    with pytest.raises(ValueError, match="split the batch"):
        al.Model(lambda x, beta: beta[x], {"beta": al.real(1000)}).fit_many(np.zeros((10_000, 2)))


def test_threads_share_a_model_that_is_not_yet_compiled(rng):
    model, xs = al.Model(normal, NORMAL.params), rng.normal(size=(24, 30))
    with ThreadPoolExecutor(3) as pool:
        for fit, x in zip(pool.map(model.fit, xs), xs, strict=True):
            assert_normal_fit(fit, x)
    assert jnp.ones(1).dtype == np.float32


def test_a_model_that_is_dropped_is_freed():
    def use_a_model(scale):
        table = np.full(3, scale)
        al.Model(lambda x, rate: poisson(x, (rate * table).sum()), {"rate": al.positive()}).fit([1, 2, 3])
        return weakref.ref(table)

    def count_nodes():
        while gc.collect():
            pass
        return sum(type(item) is Node for item in gc.get_objects())

    before = count_nodes()
    table = use_a_model(0.3)
    assert count_nodes() <= before
    assert table() is None


def test_ctrl_c_stops_a_batch(rng, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    xs = np.broadcast_to(rng.normal(size=20), (1_000_000, 20))
    read, blocks, seen = Stacked.read, count(), []

    def read_and_interrupt(column, datasets, lengths):
        seen.append(len(datasets))
        if next(blocks) == 5:
            os.kill(os.getpid(), signal.SIGINT)
        return read(column, datasets, lengths)

    with monkeypatch.context() as patch:
        patch.setattr(Stacked, "read", read_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            NORMAL.fit_many(xs)
    assert sum(seen) < len(xs) / 2
    assert_normal_fit(NORMAL.fit_many(xs[:2])[0], xs[0])


def test_no_results_wait_for_the_garbage_collector(rng):
    def waiting():
        return sum(type(one) is run._Results for one in gc.get_objects())

    xs = rng.normal(size=(5, 20))
    NORMAL.fit_many(xs)
    gc.collect()
    gc.disable()
    try:
        before = waiting()
        NORMAL.fit_many(xs)
        assert waiting() == before
    finally:
        gc.enable()


def test_batches_of_large_matrices_do_not_hang_the_threads(rng):
    """Each of these fills XLA's pool with LAPACK calls, which must not wait for the same pool."""
    x, y = rng.normal(size=(300, 40)), rng.normal(size=(400, 300))
    fits = al.models.linear_regression().fit_many({"y": y}, shared={"x": x})
    close(fits.params["beta"], np.linalg.lstsq(x, y.T)[0].T)

    def factorised(x, v):
        covariance = v * jnp.eye(40)
        return -(x @ jnp.linalg.solve(covariance, x) + jnp.linalg.slogdet(covariance)[1]) / 2

    xs = rng.normal(size=(300, 2, 40))
    fits = al.Model(factorised, {"v": al.positive()}).fit_many(xs, start={"v": 2})
    close(fits.params["v"], (xs**2).mean((1, 2)))
