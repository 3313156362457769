"""The rules of diagnosis, on evidence that is made up here. Nothing is fitted."""

import numpy as np
import pytest

from autolik._fitting.diagnosis.classification import Evidence, classify
from autolik._fitting.diagnosis.quadratic import Quadratic
from autolik._fitting.diagnosis.scan import Scan
from autolik._fitting.diagnosis.trend import Trend, too_sharp
from autolik._fitting.estimates import Status

FREE = np.array([[True, True, True, False]])


def marks(*positions):
    return np.isin(np.arange(4), positions)[None]


@pytest.mark.parametrize(
    ("found", "status", "no_estimate", "no_error"),
    [
        ({}, Status.CONVERGED, (), ()),
        ({"to_bound": [0]}, Status.BOUNDARY, (), [0]),
        ({"to_bound": [0], "rough": [1]}, Status.NONREGULAR, (), [0, 1]),
        ({"rough": [0], "unidentified": [1]}, Status.SINGULAR, [1], [0, 1]),
        ({"to_bound": [0], "unidentified": [1], "to_infinity": [2]}, Status.NO_MAXIMUM, [1, 2], [0, 1, 2]),
    ],
)
def test_the_gravest_finding_gives_the_status(found, status, no_estimate, no_error):
    evidence = Evidence.none(FREE)._replace(**{name: marks(*at) for name, at in found.items()})
    assert classify(evidence, FREE).status == Status.NOT_CONVERGED
    verdict = classify(evidence._replace(settled=np.array([True])), FREE)
    assert verdict.status == status
    assert (verdict.no_estimate == marks(*no_estimate)).all()
    assert (verdict.no_error == marks(*no_error)).all()


def test_a_pole_leaves_only_what_was_fixed():
    verdict = classify(Evidence.none(FREE)._replace(pole=np.array([True])), FREE)
    assert (verdict.status, verdict.unbounded) == (Status.NO_MAXIMUM, True)
    assert (verdict.no_estimate == FREE).all()


def surveyed(value, score, bend, **others):
    """Of independent coordinates, in one dataset."""
    score, bend = np.atleast_2d(score, bend)
    one, none = np.ones(1), np.zeros(score.shape, bool)
    fields = dict.fromkeys(Quadratic._fields) | {"noise": 0 * one, "rounding": 0 * one, "resolution": 0 * one}
    fields |= {"value": value * one, "uncurved": none, "null": none, "computed": one > 0, "eigenvalues": np.sign(bend)}
    fields |= {"basis": np.diag(abs(bend[0]) ** -0.5)[None], "newton": score / abs(bend)}
    fields |= {"gain": (score**2 / abs(bend)).sum(1) / 2}
    return Quadratic(**fields | {name: np.array([value]) for name, value in others.items()})


@pytest.mark.parametrize("size", [1, 500])
def test_a_drift_is_told_from_convergence_however_many_coordinates_share_it(size):
    def on_exponential(x):
        return surveyed(-size * np.exp(-x), *np.full((2, size), np.exp(-x)))

    early, late = (Trend(on_exponential(x), on_exponential(x + 3)) for x in (8, 24))
    converging = Trend(*(surveyed(0, np.full(size, x), np.ones(size)) for x in (1e-3, 1e-6)))
    steps = np.array([3])
    assert early.running(steps).all()
    assert not converging.running(steps).any()
    assert [trend.drifted(trend.running(steps)) for trend in (early, late, converging)] == [False, True, False]


def test_only_a_search_that_sharpens_without_a_peak_is_at_a_pole():
    assert too_sharp(surveyed(100, 3, 1, resolution=2), 5)
    assert not too_sharp(surveyed(100, 1, 1, resolution=2), 10**6)  # a peak of many rows
    assert not too_sharp(surveyed(-1e30, 3, 1, resolution=2), 5)  # lost
    assert not too_sharp(surveyed(100, 3, 1, resolution=2, computed=False), 5)


def scanned(function, failed=lambda step: False):
    rungs = 4.0 ** np.arange(-20, 4)
    steps = np.array([-rungs, rungs])[None, None]
    unknown = np.broadcast_to(failed(steps), steps.shape)
    rise, doubt = np.where(unknown, -np.inf, function(steps)), np.where(unknown, np.inf, 1e-15)
    return Scan(np.zeros(1), np.ones((1, 1)), rungs[None, None], rise, doubt)


@pytest.mark.parametrize("bend", [2.0, 0.0, np.nan, np.inf])
def test_roughness_is_in_the_values_whatever_the_derivative_says(bend):
    bend = np.full((1, 1), bend)
    with np.errstate(all="ignore"):
        assert not scanned(lambda x: -(x**2)).rough(bend)
        assert scanned(lambda x: -abs(x)).rough(bend)
        assert scanned(lambda x: np.minimum(0.01 - abs(x), 0)).rough(bend)


def test_a_side_that_could_not_be_computed_is_blind_and_not_level():
    view = scanned(lambda x: np.minimum(x, 0), failed=lambda x: x > 2)
    assert view.blind_sides().tolist() == [[[False, True]]]
    assert not view.level_sides().any()
    assert not scanned(lambda x: -(x**2), failed=lambda x: x > 2).blind_sides().any()
