"""Opens a saved or pickled fit."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from autolik._fit import Fit
from autolik._model import Model
from autolik._storage import archive, pickles
from autolik._storage.arguments import Arguments, require_same_parameters
from autolik._storage.state import State, Unreadable, from_state

_PICKLES = (b"\x80", b"ccopy_reg\n", b"(", b"]", b"}")  # how one of fits begins, from protocol 2 and before it


def load(path: str | os.PathLike[str], model: Model | None = None, columns: Mapping[str, Any] | None = None) -> Fit:
    """Open a file from `Fit.save`, or a pickle of a fit from version 0.2.0 on. Nothing in the file is run.

    The fit has every number, Wald intervals and tests, and `derive`, but no data. A `model` and `columns` that are
    given must be those that were fitted, and with them it predicts new rows. A pickled list, tuple or dict of fits
    comes back as one.
    """
    if model is not None and not isinstance(model, Model):
        raise ValueError(f"model must be an al.Model, not a {type(model).__name__}")
    fits: list[Fit] = []

    def build(state: State) -> Fit:
        fits.append(fit := Fit(**from_state(state)))
        if fit._estimates.estimate.shape != (fit._axes.size, fit._layout.size):
            raise ValueError("its estimates do not match its labels")
        return fit

    with Path(path).open("rb") as file:
        start = file.peek(16)
        try:
            if start.startswith(archive.MAGIC):
                found = build(archive.read(file))
            elif start.startswith(_PICKLES):
                found = pickles.read(file, build)
            else:
                raise Unreadable("it is neither a saved fit nor a pickle of one" if start else "it is empty")
        except Unreadable as error:
            raise ValueError(f"cannot load {path}: {error}") from None
        except ImportError as error:
            raise ImportError(f"the labels in {path} need {error.name}: install it", name=error.name) from error
        except Exception as error:  # damage can raise anything
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"cannot load {path}: it is damaged, truncated or not a fit ({cause})") from error

    for fit in fits:
        if model is not None:
            domains = {name: domain for name, domain, _ in fit._layout}
            require_same_parameters(
                domains | {name: one.domain for name, one in fit._levels.items()}, model._declaration
            )
        if fit._arguments and model is not None:
            fit._arguments.require_same_names(model._declaration)
        if fit._arguments and (model is not None or columns is not None):
            fit._arguments.require_same_columns(columns)
        if fit._arguments and model is not None:
            vars(fit)["_arguments"] = Arguments.of(model._declaration, columns)
    return found
