"""What is compiled again, and what is not."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import autolik as al

SCRIPT = """
import sys, jax, autolik as al
jax.jit(lambda x: x + 1)(1)
al.keep_compiled(sys.argv[1])
jax.monitoring.register_event_listener(lambda event, **_: print(event))
al.Model(lambda x, mu: -(x - mu) ** 2, {"mu": al.real()}).fit([1, 2])
"""


def test_new_values_starts_lengths_and_batch_sizes_compile_nothing(rng, caplog):
    model = al.Model(lambda x, rate: jnp.log(rate) - rate * x, {"rate": al.positive()})

    def compiles(call):
        caplog.clear()
        with jax.log_compiles():
            call()
        return "Compiling" in caplog.text

    assert compiles(lambda: model.fit(rng.exponential(size=10)))
    assert not compiles(lambda: model.fit(rng.exponential(size=700), start={"rate": 3}))
    assert compiles(lambda: model.fit_many(rng.exponential(size=(3, 20))))
    assert not compiles(lambda: model.fit_many(rng.exponential(size=(200, 20)), start={"rate": 3}))


def test_a_derived_quantity_compiles_once_but_follows_what_it_closes_over(caplog):
    fit = al.Model(lambda x, rate: jnp.log(rate) - rate * x, {"rate": al.positive()}).fit([1, 2, 3])
    factor = [2.0]

    def scaled_mean(rate):
        return factor[0] / rate

    fit.derive(scaled_mean).ci(method="profile")
    with jax.log_compiles():
        fit.derive(scaled_mean).ci(method="profile")
    assert "Compiling" not in caplog.text
    factor[0] = 3.0
    assert fit.derive(scaled_mean).value == pytest.approx(6)


def test_compiled_code_is_kept_between_processes(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "cache"]
    first, second = (subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(2))
    assert "cache_hits" not in first
    assert "cache_hits" in second
    assert "cache_misses" not in second
    assert (tmp_path / "cache").stat().st_mode & 0o777 == 0o700


def test_a_cache_that_others_can_write_to_is_refused(tmp_path):
    tmp_path.chmod(0o777)
    with pytest.raises(ValueError, match="others can write"):
        al.keep_compiled(tmp_path)
