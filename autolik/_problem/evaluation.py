"""The log-likelihood and its derivatives at given parameter values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler.likelihood import Objective
from autolik._fitting.estimates import Estimates
from autolik._fitting.maximise import NEAR_ZERO
from autolik._inference.sample import Sample
from autolik._parameters.layout import Layout
from autolik._parameters.values import Values, read_values, require_inside
from autolik._types import Floats, Ints, Mask


class Trace(NamedTuple):
    """The start and the state after each iteration, along an axis that follows the dataset axis."""

    params: Any
    loglik: Floats
    score: Any


def read_params(params: Any, layout: Layout, fixed: Values | None = None) -> Values:
    """A value for every parameter. In a batch, one outside its domain becomes NaN."""
    values = read_values(params, layout, "params")
    if fixed:
        flat = np.where(fixed.given, fixed.flat, values.flat)
        values = Values(flat, values.given | fixed.given, values.batched or fixed.batched)
    if not values.given.all():
        raise ValueError(f"params has no value for {layout.labels[np.argmin(values.given)]}")
    values.flat[~require_inside(values.flat, values.given, layout, "params", strictly=False)] = np.nan
    return values


def evaluate(sample: Sample, flat: Floats, order: int) -> tuple[Floats, Mask]:
    """Each dataset's log-likelihood, score or information (order 0, 1 or 2), and whether its data are usable."""
    return sample.run(_evaluate, flat, order=order)


def _evaluate(objective: Objective, point: jax.Array, *, order: int) -> tuple[jax.Array, jax.Array]:
    found = objective.evaluator()(point.T)
    known = objective.valid & ~jnp.isnan(found.value)  # a `where` that gives NaN has derivatives of zero
    return (found[order] * jnp.where(known, objective.unit, np.nan)).T, objective.valid


def score_by_name(score: Floats, layout: Layout) -> dict[str, Floats]:
    """In the parameters' own shapes. A simplex's last weight is not a coordinate, and gets zero."""
    zero = layout.unflatten(np.zeros(layout.size))
    return {name: np.where(zero[name], 0.0, value)[()] for name, value in layout.unflatten(score).items()}


def evaluate_path(sample: Sample, path: Sequence[tuple[Floats, Ints]], estimates: Estimates) -> Trace:
    """A dataset that is done stays at its last point. A rescue shows as one last step."""
    points = np.stack([point for point, _ in path], 1)
    steps = np.stack([steps for _, steps in path], 1)
    points = points[:, np.r_[True, (np.diff(steps) > 0).any(0)]]
    done = np.arange(points.shape[1]) >= steps[:, -1:]
    if (estimates.steps > steps[:, -1]).any():
        points, done = np.concatenate([points, points[:, -1:]], 1), np.pad(done, [(0, 0), (0, 1)], constant_values=True)
        done[:, :-1] &= (estimates.steps == steps[:, -1])[:, None]
    points = np.where(done[..., None], estimates.last[:, None], points)
    points[abs(points) == NEAR_ZERO] = 0
    count, length, size = points.shape
    repeated = sample[np.repeat(np.arange(count), length)]
    loglik, score = (evaluate(repeated, points.reshape(-1, size), order)[0] for order in (0, 1))
    return Trace(points, loglik.reshape(count, length), score.reshape(points.shape))
