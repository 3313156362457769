"""What version 0.2.0 pickled, as a state of format 1. Its private classes are gone, and inert ones stand in."""

from typing import Any

import numpy as np

from autolik._storage.state import State

_STATUSES = "converged boundary nonregular no_maximum singular not_converged bad_start invalid_data"
_ESTIMATES = (
    "status estimate last covariance inverse_information information free no_estimate no_error loglik value unbounded "
    "n steps"
)
_DOMAINS = {"Domain": "interval", "Simplex": "simplex", "Ordered": "ordered", "Covariance": "covariance"}


class Record:
    """In place of any class: it keeps what it is given, and does nothing."""

    state: Any = None

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class StoredFit(Record):
    pass


class _Row(tuple[Any, ...]):
    """In place of a named tuple."""

    def __new__(cls, *items: Any) -> _Row:
        return super().__new__(cls, items)


STAND_INS: dict[str, type] = {
    "autolik._fit.Fit": StoredFit,
    "autolik._data.axes.Axes": Record,
    "autolik._inference.analysis.Analysis": Record,
    "autolik._inference.estimates.Estimates": _Row,
    "autolik._inference.evaluation.Trace": _Row,
    "autolik._parameters.box.Box": Record,
    "autolik._parameters.layout.Layout": Record,
    **{f"autolik._parameters.domains.{name}": type(name, (Record,), {}) for name in _DOMAINS},
}


def migrated(fit: State) -> State:
    analysis, trace = fit["_analysis"].state, fit["_trace"]
    layout = analysis["layout"].state
    domains = [{"kind": _DOMAINS[type(domain).__name__], **domain.state} for domain in layout["domains"]]
    return {
        "format": 1,
        "parameters": dict(zip(layout["names"], domains, strict=True)),
        "column_labels": layout["column_labels"],
        "encoding": {"labels": {}, "codings": {}},
        "arguments": None,
        "method": {
            "estimator": analysis["method"],
            "covariance": analysis["covariance_kind"],
            "weighted": analysis["weighted"],
            "penalised": analysis["penalised"],
        },
        "axes": fit["_axes"].state | {"aliases": None},
        "statuses": {name: code for code, name in enumerate(_STATUSES.split())},
        "estimates": _estimates(analysis["estimates"]),
        "observed": analysis["observed"] and _estimates(analysis["observed"]),
        "trace": trace and dict(zip(("params", "loglik", "score"), trace, strict=True)),
        "digest": None,
    }


def _estimates(row: _Row) -> State:
    return dict(zip(_ESTIMATES.split(), row, strict=True)) | {"noise": np.zeros(len(row[0]))}
