"""The summary of one fit, or of a batch of any size."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autolik._data.axes import Axes
from autolik._declaration.groups import MOST_NODES
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.groups.levels import Levels
from autolik._inference.covariance import UNSEEN, unseen
from autolik._inference.intervals import wald
from autolik._inference.method import Method
from autolik._parameters.domains import Simplex
from autolik._parameters.layout import Layout
from autolik._report.explanation import STATUS_NAMES, doubt_of_quadrature, tally
from autolik._report.table import Measured, Table
from autolik._types import Floats, Ints, Mask

_MOST_ROWS = 40
_HEADER = ["parameter", "estimate", "std. error", "95% low", "95% high"]


class _Entries(NamedTuple):
    """The flat entries, and the last weight of each simplex. Arrays have an axis of entries last."""

    labels: list[str]
    values: Floats
    errors: Floats
    free: Mask
    low: Floats
    high: Floats

    @classmethod
    def of(cls, estimates: Estimates, layout: Layout) -> _Entries:
        labels, shown = list(layout.labels), estimates.shown
        arrays: list[Any] = [shown, estimates.errors, estimates.free, layout.bounds.low, layout.bounds.high]
        for name, domain, span in reversed(list(layout)):
            if isinstance(domain, Simplex):
                variance = domain.variances(estimates.masked(estimates.covariance)[:, span, span])[:, -1]
                weight, free = domain.unflatten(shown[:, span])[:, -1], estimates.free[:, span].any(1)
                last = [weight, np.sqrt(variance), free, 0, 1]
                arrays = [np.insert(array, span.stop, new, -1) for array, new in zip(arrays, last, strict=True)]
                labels.insert(span.stop, layout.label(name, (span.stop - span.start,)))
        return cls(labels, *arrays)


def notes(estimates: Estimates, method: Method, levels: Mapping[str, Levels]) -> list[str]:
    """How these are not plain maximum-likelihood estimates and errors."""
    remarks = {
        f"These are {method.estimator} estimates.": method.estimator != "maximum likelihood",
        "Estimates and errors include the log_prior.": method.penalised,
        f"Standard errors are from the {method.covariance} covariance.": method.covariance != "observed",
        f"Some are NaN, since {UNSEEN}.": method.is_robust and unseen(estimates).any(),
    }
    return [*(remark for remark, holds in remarks.items() if holds), *_of_groups(estimates, method, levels)]


def _of_groups(estimates: Estimates, method: Method, levels: Mapping[str, Levels]) -> Iterator[str]:
    for name, one in levels.items():
        count, kind = _range(np.bincount(one.datasets)), "a random effect" if one.random else "its own estimate"
        yield f"{name} has {kind} for each of {count} levels of {' and '.join(one.domain.per)}: see effects[{name!r}]."
    if method.restricted:
        names = dict.fromkeys(label.partition("[")[0] for label in method.restricted)
        yield f"The likelihood is restricted: it integrates out {', '.join(names)}."
    if estimates.groups and (method.restricted or any(one.random for one in levels.values())):
        nodes = estimates.groups.nodes[estimates.status < Status.BAD_START]
        if (nodes > 1).any():
            rule = "Gauss-Hermite " * bool(nodes.max() <= MOST_NODES)
            yield f"The integral is by adaptive {rule}quadrature, with {_range(nodes)} nodes."
        elif len(nodes):
            yield "The integral is by Laplace's " + (
                "approximation." if nodes.any() else "method, which is exact here."
            )
    if doubt := doubt_of_quadrature(estimates):
        yield f"Note that {doubt}."


def _range(counts: Ints) -> str:
    return " to ".join(f"{count:,}" for count in np.unique([min(counts, default=0), max(counts, default=0)]))


def summarise_one(estimates: Estimates, layout: Layout, notes: Sequence[str]) -> Table:
    title = (
        f"{STATUS_NAMES[estimates.status[0]]} after {estimates.steps[0]} iterations: "
        f"log-likelihood {estimates.loglik[0]:.8g}, n = {estimates.n[0]:,.10g}"
    )
    rows = _rows(_Entries.of(estimates, layout))
    return Table.of(title, _HEADER, rows[:_MOST_ROWS], [*_left_out(len(rows)), *notes])


def summarise_batch(estimates: Estimates, layout: Layout, axes: Axes, notes: Sequence[str]) -> Table:
    entries = _Entries.of(estimates, layout)
    count, size = entries.values.shape
    title = f"{count:,} fits: {tally(estimates)}"
    if (estimates.status != Status.CONVERGED).any():
        notes = [*notes, "explain() says what went wrong."]
    if count * size <= _MOST_ROWS:
        keys = axes.keys()
        labels, statuses = (
            [[str(key[i]) for key in keys.values()] for i in range(count)],
            STATUS_NAMES[estimates.status],
        )
        rows = [[*labels[i // size], *row, str(statuses[i // size])] for i, row in enumerate(_rows(entries))]
        return Table.of(title, [*keys, *_HEADER, "status"], rows, notes)

    values, errors = entries.values, entries.errors
    rows = []
    for i, label in enumerate(entries.labels[:_MOST_ROWS]):
        known, (error,) = values[~np.isnan(values[:, i]), i], _quantiles(errors[~np.isnan(errors[:, i]), i], [0.5])
        rows.append([label, len(known), *(Measured(q, error) for q in _quantiles(known, [0.05, 0.5, 0.95])), error])
    header = ["parameter", "estimates", "5%", "median", "95%", "median std. error"]
    return Table.of(title, header, rows, [*_left_out(size), *notes])


def _rows(entries: _Entries) -> list[list[Any]]:
    values, errors = entries.values, entries.errors
    low, high = wald(values, errors, 0.95, entries.low, entries.high)
    return [
        [entries.labels[at[1]] + ("" if entries.free[at] else " (fixed)"), value, errors[at], *ends]
        for at in np.ndindex(values.shape)
        for value, *ends in [[Measured(part.item(at), errors.item(at)) for part in (values, low, high)]]
    ]


def _quantiles(values: Floats, shares: list[float]) -> Floats:
    return np.quantile(values, shares) if len(values) else np.full(len(shares), np.nan)


def _left_out(size: int) -> list[str]:
    return [f"{size - _MOST_ROWS:,} more parameters are in to_frame()."] if size > _MOST_ROWS else []
