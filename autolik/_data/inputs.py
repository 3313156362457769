"""Finds the columns that each of the density's arguments is made from, and makes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autolik._data.batch import CLUSTER
from autolik._data.formulas import Formula
from autolik._data.resident import is_resident
from autolik._data.tables import (
    Labelled,
    as_series,
    called,
    column_names,
    entry_labels,
    is_listed,
    listed,
    plain,
    read_numbers,
    require_one_order,
)


class Wanted(NamedTuple):
    """The data arguments of a density."""

    required: Sequence[str]
    optional: Sequence[str] = ()


@dataclass(frozen=True)
class Picked:
    """Columns by name: one as it is, or several side by side."""

    names: tuple[Any, ...]
    side_by_side: bool = False


Recipe = Picked | Formula


@dataclass(frozen=True)
class Inputs:
    """The columns that are needed, under the user's names and still in the user's form."""

    own: Mapping[Any, Any]
    shared: Mapping[Any, Any]
    recipes: Mapping[str, Recipe]  # for each argument, and for the row weights
    tables: Sequence[Any] = ()  # where they came from, and where cluster labels may be

    @classmethod
    def of(
        cls, data: Any, wanted: Wanted, shared: Any = None, columns: Any = None, factors: Mapping[str, Any] = {}
    ) -> "Inputs":
        """`factors` are options such as `frequency`, each of which is None, a column or a column's name."""
        shared, columns = {} if shared is None else shared, {} if columns is None else columns
        arguments, in_shared = [*wanted.required, *wanted.optional], column_names(shared)
        if in_shared is None:
            raise ValueError("shared must map argument names to columns, as in shared={'x': x}")
        if not isinstance(columns, Mapping) or not set(columns) <= set(arguments):
            raise ValueError(f"columns must map some of {listed(arguments)} to a name, a list of names or a formula")
        if isinstance(data, list | tuple) and data and column_names(data[0]) is not None:
            data = _by_column(data)
        if column_names(data) is None:
            data = {left_to_fill(wanted, [*in_shared, *columns]): data}
        in_data = column_names(data) or []
        available = in_data + in_shared

        recipes = {name: _recipe(columns[name], available) for name in columns}
        recipes |= {name: Picked((name,)) for name in arguments if name in available and name not in columns}
        if absent := [name for name in wanted.required if name not in recipes]:
            raise ValueError(
                f"the density takes {listed(absent)}, but data has only {listed(available)}. "
                "Add it to data, name its column in columns=, or add it to the model's params if it is a parameter"
            )
        recipes = {name: recipes[name] for name in arguments if name in recipes}
        given = {key: factor for key, factor in factors.items() if not isinstance(factor, str | None)}
        recipes |= {key: Picked((key if key in given else f,)) for key, f in factors.items() if f is not None}
        for key, recipe in recipes.items():
            if absent := [name for name in recipe.names if name not in available and name not in given]:
                role = f"columns[{key!r}]" if key in columns else called(key)
                raise ValueError(f"{role} names {listed(absent)}, which is not among the columns: {listed(available)}")

        names = list(dict.fromkeys(name for recipe in recipes.values() for name in recipe.names))
        if twice := [name for name in names if name in in_data and name in in_shared]:
            raise ValueError(f"{listed(twice)} is in both data and shared: keep one")
        own = {name: data[name] for name in names if name in in_data} | given
        return cls(own, {name: shared[name] for name in names if name in in_shared}, recipes, (data, shared))

    def build(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Each argument's column: those that draw on the data, and those that are all shared."""
        require_one_order(self.own)
        require_one_order(self.shared)
        own: dict[str, Any] = {}
        common: dict[str, Any] = {}
        for name, recipe in self.recipes.items():
            (common if self.is_shared(recipe) else own)[name] = self._make(name, recipe)
        return own, common

    def clusters(self, cluster: Any) -> Any:
        """Cluster labels that are given later, as they are or by the name of their column."""
        if not isinstance(cluster, str):
            require_one_order({**self.own, CLUSTER: cluster})
            return cluster
        for table in self.tables:
            if cluster in (column_names(table) or ()):
                return table[cluster]
        raise ValueError(f"cluster={cluster!r} is not among the columns of the data")

    def is_shared(self, recipe: Recipe) -> bool:
        return bool(recipe.names) and all(name in self.shared for name in recipe.names)

    def rows(self, recipe: Recipe) -> tuple[dict[Any, Any], int, Callable[[NDArray[Any]], Any]]:
        """A recipe's columns with all datasets end to end, the number of rows, and the way back."""
        columns = {**self.shared, **self.own}
        if recipe.names:
            return _end_to_end({name: columns[name] for name in recipe.names})
        return ({}, *_end_to_end(dict([next(iter(self.own.items()))]))[1:])  # a formula of an intercept alone

    def _make(self, argument: str, recipe: Recipe) -> Any:
        if isinstance(recipe, Picked) and not recipe.side_by_side:
            (name,) = recipe.names
            column = (self.own if name in self.own else self.shared)[name]
            if name == argument or is_resident(column) or is_listed(values := plain(column)):
                return column
            return Labelled(read_numbers(values, called(name)), entry_labels(column))  # now, to name it in a message
        columns, count, restore = self.rows(recipe)
        if isinstance(recipe, Formula):
            matrix = recipe.matrix(columns, count)
            return Labelled(restore(matrix.values), matrix.labels)
        parts = [read_numbers(columns[name], called(name)) for name in recipe.names]
        return Labelled(restore(np.stack(parts, 1, dtype=float)), list(map(str, recipe.names)))


def left_to_fill(wanted: Wanted, filled: Sequence[Any]) -> str:
    """The argument that a bare array stands for."""
    left = [name for name in wanted.required or wanted.optional[:1] if name not in filled]
    if len(left) != 1:
        raise ValueError(
            f"a bare array can fill one data argument, but the density has {len(left)} to fill ({listed(left)}). "
            "Pass the columns by name, and check that every parameter is in params"
        )
    return left[0]


def _recipe(source: Any, available: Sequence[Any]) -> Recipe:
    if isinstance(source, str) and "~" in source and source not in available:
        return Formula.parse(source, available)
    if not np.iterable(source) or isinstance(source, str):
        return Picked((source,))
    if not (names := tuple(source)) or not all(isinstance(name, str | int) for name in names):
        raise ValueError("each entry of columns must be a name, a list of names or a formula such as '~ age + C(race)'")
    return Picked(names, side_by_side=True)


def _by_column(datasets: Sequence[Any]) -> dict[Any, list[Any]]:
    first, *others = (column_names(dataset) or [] for dataset in datasets)
    everywhere = set(first).intersection(*others)
    return {name: [dataset[name] for dataset in datasets] for name in first if name in everywhere}


def _end_to_end(columns: Mapping[Any, Any]) -> tuple[dict[Any, Any], int, Callable[[NDArray[Any]], Any]]:
    parts = {name: [plain(part) for part in column] for name, column in columns.items() if is_listed(column)}
    lengths = {tuple(map(len, column)) for column in parts.values()}
    if len(parts) == len(columns) and len(lengths) == 1:
        ends = np.cumsum(lengths.pop())
        return {name: _join(column) for name, column in parts.items()}, ends[-1], lambda rows: np.split(rows, ends[:-1])
    try:
        columns = {name: np.stack(parts[name]) if name in parts else column for name, column in columns.items()}
        shapes = {name: np.shape(plain(c)) if as_series(c) is None else (len(c),) for name, c in columns.items()}
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"the columns {listed(list(columns))} must have equal lengths") from None
    flat = {
        name: column if len(shape) == 1 and shapes[name] == shape else _spread(plain(column), shape)
        for name, column in columns.items()
    }
    return flat, int(np.prod(shape)), lambda rows: rows.reshape(*shape, rows.shape[1])


def _join(parts: Sequence[Any]) -> NDArray[Any]:
    return np.concatenate([_unmasked(part) for part in parts if len(part)] or parts)


def _spread(values: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.broadcast_to(_unmasked(values), shape).ravel()


def _unmasked(values: Any) -> Any:
    return np.where(values.mask, None, values.data) if np.ma.is_masked(values) else values
