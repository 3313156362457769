"""The fields of a fit as plain data, and back.

Every stored name is spelled out here, so that renaming something inside cannot change the format. A change to what
is stored takes a new `FORMAT`, and the earlier ones must still be read.
"""

import copyreg
from collections.abc import Mapping
from typing import Any

import numpy as np

from autolik._data.axes import Axes
from autolik._data.encoding import Coding, Encoding
from autolik._fitting.estimates import Estimates, Grouped, Status
from autolik._fitting.groups.levels import Levels
from autolik._fitting.path import Trace
from autolik._inference.digest import Digest
from autolik._inference.method import Method
from autolik._parameters.domains import Covariance, Domain, Ordered, Simplex
from autolik._parameters.fitted import FittedArray, FittedNumber, Origin, remembering
from autolik._parameters.layout import Layout
from autolik._storage.arguments import Arguments

FORMAT = 1

State = dict[str, Any]

STATUSES = {
    "converged": Status.CONVERGED,
    "boundary": Status.BOUNDARY,
    "nonregular": Status.NONREGULAR,
    "no_maximum": Status.NO_MAXIMUM,
    "singular": Status.SINGULAR,
    "not_converged": Status.NOT_CONVERGED,
    "bad_start": Status.BAD_START,
    "invalid_data": Status.INVALID_DATA,
}
_DOMAINS = {"interval": Domain, "simplex": Simplex, "ordered": Ordered, "covariance": Covariance}

# The stored names. They are those of the attributes too: write "stored=attribute" for one that is renamed.
_FIELDS: dict[type, str] = {
    Estimates: "status estimate last covariance information free no_estimate no_error value noise unbounded loglik n "
    "steps inverse_information groups",
    Grouped: "nodes shift profiled",
    Levels: "domain random counts labels value error status kept",
    Trace: "params loglik score",
    Digest: "response candidates exact length left_out design",
    Method: "estimator covariance weighted penalised restricted",
    Axes: "labels grid keyed aliases",
    Coding: "statistics levels rows",
    Arguments: "names columns",
    **dict.fromkeys(_DOMAINS.values(), "shape low high like per"),
}


class Unreadable(ValueError):
    """Its message already says why, as what the file is or does."""


def require_known_format(state: Mapping[str, Any]) -> None:
    if state["format"] > FORMAT:
        raise Unreadable(f"it has format {state['format']}, and this autolik reads up to {FORMAT}. Upgrade autolik")


def to_state(fields: Mapping[str, Any]) -> State:
    """From the attributes of a `Fit`."""
    layout, kinds = fields["_layout"], {kind: name for name, kind in _DOMAINS.items()}
    return {
        "format": FORMAT,
        "parameters": {name: {"kind": kinds[type(domain)], **_stored(domain)} for name, domain, _ in layout},
        "column_labels": dict(layout.column_labels),
        "encoding": _stored_encoding(layout.encoding),
        "arguments": _stored(fields["_arguments"]),
        "method": _stored(fields["_method"]),
        "axes": _stored(fields["_axes"]),
        "statuses": {name: int(status) for name, status in STATUSES.items()},
        "estimates": _stored(fields["_estimates"]),
        "observed": _stored(fields["_observed"]),
        "trace": _stored(fields["_trace"]),
        "digest": _stored(fields["_stored_digest"]),
        "levels": {name: _stored(one) for name, one in fields["_levels"].items()},
    }


def from_state(state: State) -> dict[str, Any]:
    """The attributes of a `Fit`."""
    require_known_format(state)
    statuses = np.zeros(len(state["statuses"]), np.int8)
    for name, code in state["statuses"].items():
        statuses[code] = STATUSES[name]

    def estimates(stored: State | None) -> Any:
        parts = stored and {"status": statuses[stored["status"]], "groups": _restored(Grouped, stored.get("groups"))}
        return parts and _restored(Estimates, {**(stored or {}), **parts})

    def levels(stored: State) -> Any:
        return _restored(
            Levels, stored | {"status": statuses[stored["status"]], "domain": _restored(Domain, stored["domain"])}
        )

    layout = Layout(
        tuple(state["parameters"]),
        tuple(_restored(_DOMAINS[domain["kind"]], domain) for domain in state["parameters"].values()),
        column_labels=state["column_labels"],
        encoding=_restored_encoding(state["encoding"]),
    )
    return {
        "_estimates": estimates(state["estimates"]),
        "_layout": layout,
        "_method": _restored(Method, state["method"]),
        "_axes": _restored(Axes, state["axes"]),
        "_trace": _restored(Trace, state["trace"]),
        "_observed": estimates(state["observed"]),
        "_stored_digest": _restored(Digest, state["digest"]),
        "_arguments": _restored(Arguments, state["arguments"]),
        "_levels": {name: levels(stored) for name, stored in state.get("levels", {}).items()},
    }


def _names(kind: type) -> list[tuple[str, str]]:
    return [(name.split("=")[0], name.split("=")[-1]) for name in _FIELDS[kind].split()]


def _stored(value: Any) -> Any:
    if type(value) not in _FIELDS:
        return value
    return {name: _stored(getattr(value, field)) for name, field in _names(type(value))}


def _restored(kind: type, stored: State | None) -> Any:
    """What only a fit with groups has may be left out."""
    return None if stored is None else kind(**{field: stored[name] for name, field in _names(kind) if name in stored})


def _stored_encoding(encoding: Encoding) -> State:
    codings = {name: {f: _stored(one) for f, one in factors.items()} for name, factors in encoding.codings.items()}
    return {"labels": dict(encoding.labels), "codings": codings}


def _restored_encoding(stored: State) -> Encoding:
    codings = {name: {f: _restored(Coding, c) for f, c in by.items()} for name, by in stored["codings"].items()}
    return Encoding(stored["labels"], codings)


# The values of `fit.params`, which users pickle on their own


def fitted_value(value: Any, state: State) -> Any:
    """What the pickle of a value from `Fit.params` calls, to give it back its labels and its formula's coding."""
    require_known_format(state)
    encoding = _restored_encoding(state["encoding"])
    return remembering(value, Origin(encoding, state["labels"], state["rank"], state["aside"]))


def _reduced(value: Any) -> Any:
    plain = value.view(np.ndarray) if isinstance(value, np.ndarray) else np.float64(value)
    if (origin := value.origin) is None:
        return plain.__reduce__()
    state = {"format": FORMAT, "labels": origin.labels, "rank": origin.rank, "aside": origin.aside}
    return fitted_value, (plain, state | {"encoding": _stored_encoding(origin.encoding)})


fitted_value.__module__ = "autolik"
copyreg.pickle(FittedArray, _reduced)
copyreg.pickle(FittedNumber, _reduced)
