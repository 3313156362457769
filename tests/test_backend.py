"""Each trick that leans on how JAX or XLA happens to work, and where possible what happens without it."""

import gc
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from weakref import WeakSet

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax
from jax.experimental import ode
from jax.scipy import special as jax_special
from numpy.testing import assert_allclose, assert_array_equal

from autolik._backend import compilation, library, odeint
from autolik._backend.borrowing import returning_arrays
from autolik._backend.fences import AS_DIVIDED, AS_WRITTEN, rounding_of_sum
from autolik._backend.float64 import in_float64
from autolik._backend.fusion import once, sum_fused, together
from autolik._backend.library import bodies, source
from autolik._backend.settings import own_settings
from autolik._backend.staging import stage
from autolik.special._normal import log_ndtr

pytestmark = pytest.mark.optimised
on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="it concerns XLA's code for CPUs")


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def unchanged(value):
    return value


def with_rule(function):
    ruled = jax.custom_jvp(function)
    ruled.defjvp(partial(jax.jvp, function))
    return ruled


def hlo(function, *args, options=compilation.CPU_OPTIONS):
    return jax.jit(function).lower(*args).compile(options).as_text()


def steps(function, *args):
    """The equations of its jaxpr, at any depth."""
    return [eqn for body in bodies({"": jax.make_jaxpr(function)(*args)}) for eqn in body.eqns]


def call(function, *args):
    """The parameters of its last call."""
    eqns = jax.make_jaxpr(function)(*args).eqns
    return [eqn.params for eqn in eqns if eqn.primitive.name in ("jit", "custom_jvp_call")][-1]


# Loops


@on_cpu
def test_once_keeps_arithmetic_from_being_copied_into_each_use(rng):
    def two_uses(keep, x):
        shared = keep(x * x)
        return jnp.sin(shared), jnp.cos(shared[::2])

    x = rng.normal(size=64)
    assert hlo(partial(two_uses, unchanged), x).count(" multiply(") == 2
    assert hlo(partial(two_uses, once), x).count(" multiply(") == 1
    assert_array_equal(jax.jit(once)(x), x)


@on_cpu
def test_together_makes_one_loop_that_shares_its_arithmetic(rng):
    def two_results(join, x):
        square = x * x
        return join([square + 1, square - x])

    x = rng.normal(size=64)
    apart, joined = (hlo(partial(two_results, join), x) for join in (unchanged, together))
    assert (apart.count(" fusion("), apart.count(" multiply(")) == (2, 2)
    assert (joined.count(" fusion("), joined.count(" multiply(")) == (1, 1)
    assert_allclose(jax.jit(partial(two_results, together))(x), [x * x + 1, x * x - x], rtol=1e-13)


@on_cpu
def test_a_fused_sum_stores_no_product(rng):
    def of_products(summed, x, y):
        return summed(x * y, -2)

    x, y = rng.normal(size=(4, 10, 400)), rng.normal(size=(10, 400))
    assert "ynn_fusion" in hlo(partial(of_products, jnp.sum), x, y)
    fused = hlo(partial(of_products, sum_fused), x, y)
    assert "ynn_fusion" not in fused and fused.count(" fusion(") == 1
    assert_allclose(jax.jit(partial(of_products, sum_fused))(x, y), (x * y).sum(1), atol=1e-13)


# Fences


def compiled(function, *args):
    return np.asarray(compilation.Retained(function)("any", *args))


@on_cpu
def test_a_fence_keeps_constants_apart():
    def there_and_back(fence, x):
        return fence(x - 1e16) + 1e16

    x = np.full(16, 0.25)
    assert_array_equal(compiled(partial(there_and_back, AS_WRITTEN.bind), x), (x - 1e16) + 1e16)


@on_cpu
def test_a_fence_keeps_a_product_from_being_fused_into_a_sum(rng):
    a, b = rng.normal(size=(2, 64))
    assert not compiled(lambda a, b, product: AS_WRITTEN.bind(a * b) - product, a, b, a * b).any()
    if not compiled(lambda a, b, product: a * b - product, a, b, a * b).any():
        pytest.skip("this processor has no fused multiply-add")


@on_cpu
def test_a_fence_keeps_a_division_by_a_shared_number():
    def divided(top, bottom):
        return AS_DIVIDED.bind(top / bottom, top, bottom)

    top, bottom = np.full(16, 49.0), np.float64(49.0)
    assert (compiled(lambda top: top / 49.0, top) < 1).all()
    assert_array_equal(compiled(jax.vmap(lambda top: divided(top, 49.0)), top), 1.0)
    assert_array_equal(compiled(jax.vmap(divided, (0, None)), top, bottom), 1.0)


def test_derivatives_and_special_values_pass_through_the_fences():
    def fenced(top, bottom):
        return AS_DIVIDED.bind(AS_WRITTEN.bind(top**2) / bottom, top**2, bottom)

    assert_allclose(jax.jit(jax.grad(fenced, (0, 1)))(3.0, 2.0), [3, -9 / 4])
    edges = np.array([np.inf, -np.inf, np.nan, 0.0])
    assert_array_equal(jax.jit(AS_WRITTEN.bind)(edges), edges)


# Compilation


@on_cpu
def test_the_options_are_accepted_and_no_loop_is_split_among_threads():
    def is_split(text):
        return bool(re.search(r'outer_dimension_partitions":\["\d', text))

    x = jax.ShapeDtypeStruct((2**22,), float)
    kernel = compilation.Retained(jnp.sin)._function
    assert not is_split(kernel.lower(x).compile().as_text())
    cores = os.process_cpu_count()
    assert is_split(hlo(jnp.sin, x, options=None)) or cores == 1
    assert is_split(compilation.Retained(jnp.sin, threaded=True)._function.lower(x).compile().as_text()) or cores == 1


@on_cpu
def test_an_option_that_xla_no_longer_knows_would_be_refused():
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option"):
        hlo(jnp.sin, 1.0, options={"xla_cpu_no_such_option": 1})


def test_the_least_recently_used_code_is_dropped(monkeypatch):
    monkeypatch.setattr(compilation, "MOST_EXECUTABLES", 2)
    traces = []
    first, second, third = (compilation.Retained(lambda x, name=name: traces.append(name)) for name in "abc")
    for function in (first, second, first, third, first, second):
        function("scalar", 1)
    assert "".join(traces) == "abcb"


def test_jax_frees_the_code_that_is_dropped(monkeypatch):
    def alive():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    def growth(most):
        monkeypatch.setattr(compilation, "MOST_EXECUTABLES", most)
        monkeypatch.setattr(compilation, "_KEPT", WeakSet())
        before, kernels = alive(), [compilation.Retained(lambda x, k=k: x + k) for k in range(5)]
        for kernel in kernels:
            kernel("scalar", 1.0)
        return alive() - before

    assert (growth(100), growth(2)) == (5, 2)


# Memory


@on_cpu
@pytest.mark.parametrize("rows", [1001, 2**20 + 1], ids=["in the room", "too large for it"])
def test_staged_memory_is_taken_without_a_copy(rows):
    def is_shared(array):
        return jax.device_put(array).unsafe_buffer_pointer() == array.ctypes.data

    with stage() as room:
        room.place(np.ones((1, 3)), 1)
        placed = room.place(np.ones((1, rows)), 1)
        assert is_shared(placed)
        assert not is_shared(placed[:, 1:])


def test_a_closed_over_array_is_fit_for_single_precision_again():
    def type_after(returning):
        table = np.arange(3.0)
        shifted = jax.jit(lambda x: x + table)
        with returning() as note:
            note(jax.make_jaxpr(shifted)(1.0))
        with jax.enable_x64(False):
            return jax.make_jaxpr(lambda x: x + table)(1.0).consts[0].dtype

    assert type_after(lambda: nullcontext(unchanged)) == np.float64
    assert type_after(returning_arrays) == np.float32


def test_an_array_made_during_a_trace_clears_no_cache(monkeypatch):
    monkeypatch.setattr(jax, "clear_caches", lambda: pytest.fail("all compiled code was thrown away"))
    shifted = jax.jit(lambda x: x + np.arange(3.0))
    with returning_arrays() as note:
        note(jax.make_jaxpr(shifted)(1.0))


# JAX's functions

REPLACED = {
    "xlogy": (jax_special.xlogy, scipy.special.xlogy, (2.0, 0.3)),
    "xlog1py": (jax_special.xlog1py, scipy.special.xlog1py, (2.0, 0.3)),
    "log_ndtr": (jax_special.log_ndtr, scipy.special.log_ndtr, (-1.5,)),
    "_betaln": (jax_special.betaln, scipy.special.betaln, (2.0, 0.3)),
}


@pytest.mark.parametrize("name", library._BY_NAME)
def test_each_function_with_a_better_one_is_recognised(name):
    original, reference, args = REPLACED[name]
    assert library.name_in_jax(call(original, *args)) == name
    better = library.replacement(call(original, *args))
    assert jax.jit(better)(*args) == pytest.approx(reference(*args), rel=1e-13)
    assert library.replacement(call(original, *(np.full((2, 3), arg) for arg in args))) is better


def test_a_name_that_outlives_a_transformation_is_not_enough():
    crosswise = call(jax.vmap(jax_special.xlogy, (0, 1)), np.ones((3, 3)), np.ones((3, 3)))
    assert (library.name_in_jax(crosswise), library.replacement(crosswise)) == ("xlogy", None)


@pytest.mark.parametrize("wrap", [jax.jit, with_rule])
def test_a_call_is_known_as_the_users_whatever_its_name(wrap):
    def xlogy(x, y):
        return x * y

    mine = call(wrap(xlogy), 2.0, 3.0)
    assert (library.is_users(mine), library.is_special(mine), library.name_in_jax(mine)) == (True, False, "")
    assert library.replacement(mine) is None


def test_a_call_is_known_as_jaxs_or_as_ours():
    theirs, ours = call(jax_special.xlogy, 2.0, 3.0), call(log_ndtr, 2.0)
    assert (library.is_users(theirs), library.is_special(theirs), library.name_in_jax(theirs)) == (
        False,
        False,
        "xlogy",
    )
    assert (library.is_users(ours), library.is_special(ours), library.name_in_jax(ours)) == (False, True, "")
    assert not library.is_users({})


def test_logsumexp_with_weights_is_recognised():
    def found(**options):
        eqns = steps(partial(jax_special.logsumexp, **options), np.ones(3))
        rules = [eqn.params for eqn in eqns if eqn.primitive.name == "custom_jvp_call"]
        return [library.is_weighted_logsumexp(params) for params in rules]

    assert found(b=np.ones(3)) == [True]
    assert found() == found(where=np.ones(3, bool)) == [False]


@pytest.mark.parametrize(
    ("lookup", "asks"),
    [
        (lambda array, i: array[i], False),
        (lambda array, i: array.at[i].get(), False),
        (lambda array, i: array.at[i].get(mode="clip"), True),
        (lambda array, i: array.at[i].get(mode=lax.GatherScatterMode.CLIP), True),
        (lambda array, i: array[jnp.stack([i, i])], None),
    ],
)
def test_a_lookup_that_asks_to_clip_is_told_from_a_plain_one(lookup, asks):
    for function, index in [(lookup, 1), (jax.vmap(lookup, (None, 0)), np.arange(2))]:
        eqns = steps(function, np.ones(3), index)
        (found,) = (eqn for eqn in eqns if eqn.primitive.name in ("dynamic_slice", "gather"))
        assert library.asks_to_clip(found) is asks


@pytest.mark.parametrize(
    ("update", "unasked"),
    [
        (lambda array, i: array.at[i].set(2.0), True),
        (lambda array, i: array.at[i].add(2.0), True),
        (lambda array, i: jax.ops.segment_sum(array, i, 2), True),
        (lambda array, i: array.at[i].set(2.0, mode="drop"), False),
        (lambda array, i: array.at[i].set(2.0, mode=lax.GatherScatterMode.FILL_OR_DROP), False),
        (lambda array, i: array.at[i].set(2.0, mode="clip"), False),
        (lambda array, i: jax.ops.segment_sum(array, i, 2, mode="drop"), False),
        (lambda array, i: jnp.unique(i, size=2), False),
    ],
)
def test_an_update_that_drops_by_default_is_told_from_one_that_asks_to(update, unasked):
    scatters = [eqn for eqn in steps(update, np.ones(3), np.arange(3)) if eqn.primitive.name.startswith("scatter")]
    assert {library.drops_unasked(eqn) for eqn in scatters} == {unasked}


# Jaxprs


@pytest.mark.parametrize(
    "nest",
    [
        jax.jit,
        jax.checkpoint,
        with_rule,
        lambda f: lambda x: lax.cond(x > 0, unchanged, f, x),
        lambda f: lambda x: lax.while_loop(lambda x: x > 1, f, x),
        lambda f: lambda x: lax.while_loop(lambda x: f(x) > 1, unchanged, x),
        lambda f: lambda x: lax.map(f, x[None])[0],
    ],
    ids=["jit", "checkpoint", "custom_jvp", "cond", "while", "test of while", "scan"],
)
def test_bodies_are_found_in_each_kind_of_call_at_any_depth(nest):
    def innermost(x):
        return lax.erf(x)

    assert [eqn.primitive.name for eqn in steps(nest(nest(innermost)), 1.0)].count("erf") == 1


def test_a_body_knows_the_function_that_it_was_traced_from():
    name, place = source(call(jax.jit(unchanged), 1.0)["jaxpr"])
    assert (name, place) == ("unchanged", f"{__file__}:{unchanged.__code__.co_firstlineno}")


# odeint


def decay(rate):
    return ode.odeint(lambda y, t: -rate * y, 1.0, jnp.array([0.0, 1.0]))[1]


def test_the_loop_of_odeint_is_found_and_no_other():
    assert odeint.integrates({"": jax.make_jaxpr(decay)(1.0)})
    assert not odeint.integrates({"": jax.make_jaxpr(lambda x: lax.while_loop(lambda x: x > 1, jnp.sqrt, x))(2.0)})


def test_odeint_gives_up_with_a_nan_that_arithmetic_keeps():
    def kernel(rate):
        return (solution := decay(rate)), odeint.has_given_up(1 - 3 * solution)

    stiff = 1e6  # it takes some 300,000 steps
    plain, mended = (compilation.Retained(f) for f in (kernel, odeint.with_limited_steps(kernel, may_integrate=True)))
    assert_allclose(plain("scalar", stiff), [0, False], atol=1e-6)
    assert_allclose(mended("scalar", stiff), [np.nan, True])
    assert_allclose(mended("scalar", 2.0), [np.exp(-2), False], rtol=1e-6)
    assert not odeint.has_given_up(jnp.log(-1.0))


# Settings


def behaviour():
    """The precision of a number, and whether arrays of different ranks can be added."""
    try:
        jax.eval_shape(jnp.add, np.ones((2, 2), np.float32), np.ones(2, np.float32))
    except ValueError:
        return jnp.result_type(float), False
    return jnp.result_type(float), True


def test_our_settings_override_the_callers_and_give_them_back():
    with jax.enable_x64(False), jax.numpy_rank_promotion("raise"), jax.debug_nans(True), jax.disable_jit(True):
        with own_settings():
            assert behaviour() == (np.float64, True)
            assert np.isnan(jnp.log(-1.0))
            assert jax.jit(lambda x: isinstance(x, jax.core.Tracer))(1.0)
        assert behaviour() == (np.float32, False)


def test_our_settings_are_local_to_a_thread():
    entered, seen = threading.Event(), threading.Event()

    def inside():
        with own_settings():
            entered.set()
            seen.wait(60)
            return behaviour()

    with ThreadPoolExecutor(2) as pool:
        before, worker = pool.submit(behaviour).result(), pool.submit(inside)
        entered.wait(60)
        meanwhile = pool.submit(behaviour).result()
        seen.set()
        assert (before, meanwhile, worker.result()) == ((np.float32, True), (np.float32, True), (np.float64, True))


def test_the_rounding_of_a_sum_is_not_cancelled_away():
    x = np.array([1e-20, 3e-17])
    with jax.enable_x64(True):
        assert (jax.jit(lambda x: rounding_of_sum(x, 1 + x))(x) == x).all()


def test_float64_survives_a_float32_trace():
    def tiny(x, entry):
        def work():
            steps = jnp.array([1e-10, 2e-10]) * x
            return jnp.log(1 + steps)[jnp.argmax(steps) * entry] * 1e10

        return in_float64(work)

    with jax.enable_x64(False):
        found = jax.jit(jax.vmap(jax.value_and_grad(tiny)))(jnp.array([3.0, 5.0]), jnp.array([0, 1]))
    assert_allclose(found, [[3, 10], [1, 2]], rtol=1e-5)


@on_cpu
def test_the_maximum_of_a_long_array_keeps_a_nan():
    x = np.where(np.arange(16) == 3, np.nan, np.ones((4096, 16)))
    assert np.isnan(compilation.Retained(lambda x: (x.max(1), x.T.min(0)))("long", x)).all()
