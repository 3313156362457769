"""Finds the columns that each of the density's arguments is made from, and makes it."""

import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autolik._data.arrangement import key_column
from autolik._data.batch import CLUSTER
from autolik._data.encoding import Coding, Encoding
from autolik._data.formulas import Formula
from autolik._data.keys import numbered
from autolik._data.pairing import in_one_order, paired, paired_datasets
from autolik._data.resident import is_resident
from autolik._data.tables import (
    Labelled,
    as_series,
    called,
    categories,
    column_names,
    entry_labels,
    is_dask,
    is_listed,
    listed,
    pick,
    plain,
    read_numbers,
    unmasked,
)
from autolik._types import Shape


class Wanted(NamedTuple):
    """The data arguments of a density."""

    required: Sequence[str]
    optional: Sequence[str] = ()


@dataclass(frozen=True)
class Conventions:
    """What the parameters say about how to read the data."""

    encoding: Encoding = field(default_factory=Encoding)  # of the fit that their values came from
    like: Collection[str] | None = None  # the arguments whose entries label a parameter, if that is known
    keys: Sequence[str] = ()  # the columns of labels that parameters are `per`
    may_be_empty: bool = False  # a dataset with no rows says something too


NO_CONVENTIONS = Conventions()


@dataclass(frozen=True)
class Picked:
    """Columns by name: one as it is, or several side by side."""

    names: tuple[Any, ...]
    side_by_side: bool = False
    as_labels: bool = False


Recipe = Picked | Formula


@dataclass(frozen=True)
class Inputs:
    """The columns that are needed, under the user's names and still in the user's form."""

    own: Mapping[Any, Any]
    shared: Mapping[Any, Any]
    recipes: Mapping[str, Recipe]  # for each argument, and for the row weights
    tables: Sequence[Any] = ()  # where they came from, and where cluster labels may be
    conventions: Conventions = NO_CONVENTIONS
    stacked: bool = False  # whether the own columns have a dataset axis

    @classmethod
    def of(
        cls,
        data: Any,
        wanted: Wanted,
        shared: Any = None,
        columns: Any = None,
        factors: Mapping[str, Any] = {},
        conventions: Conventions = NO_CONVENTIONS,
    ) -> Inputs:
        """`factors` are options such as `frequency`, each of which is None, a column or a column's name."""
        shared, columns = {} if shared is None else shared, {} if columns is None else columns
        arguments, in_shared = [*wanted.required, *wanted.optional], column_names(shared)
        if in_shared is None:
            raise ValueError("shared must map argument names to columns, as in shared={'x': x}")
        renamable = [*arguments, *conventions.keys]
        if not isinstance(columns, Mapping) or not set(columns) <= set(renamable):
            raise ValueError(f"columns must map some of {listed(renamable)} to a name, a list of names or a formula")
        if isinstance(data, list | tuple) and data and column_names(data[0]) is not None:
            data = _by_column(data)
        if column_names(data) is None:
            data = {left_to_fill(wanted, [*in_shared, *columns]): data}
        in_data = column_names(data) or []
        available, codings = in_data + in_shared, conventions.encoding.codings

        recipes = {name: _recipe(columns[name], available, codings.get(name, {})) for name in columns}
        recipes |= {name: Picked((name,)) for name in arguments if name in available and name not in columns}
        if absent := [name for name in wanted.required if name not in recipes]:
            raise ValueError(
                f"the density takes {listed(absent)}, but data has only {listed(available)}. "
                "Add it to data, name its column in columns=, or add it to the model's params if it is a parameter"
            )
        recipes = {name: recipes[name] for name in arguments if name in recipes}
        for key in conventions.keys:
            if not isinstance(source := columns.get(key, key), str | int) or source not in available:
                raise ValueError(f"per= needs the labels {source!r}, but data has only {listed(available)}")
            recipes[key_column(key)] = Picked((source,), as_labels=True)
        given = {key: factor for key, factor in factors.items() if not isinstance(factor, str | None)}
        recipes |= {key: Picked((key if key in given else f,)) for key, f in factors.items() if f is not None}
        for key, recipe in recipes.items():
            if absent := [name for name in recipe.names if name not in available and name not in given]:
                role = f"columns[{key!r}]" if key in columns else called(key)
                raise ValueError(f"{role} names {listed(absent)}, which is not among the columns: {listed(available)}")

        names = list(dict.fromkeys(name for recipe in recipes.values() for name in recipe.names))
        if twice := [name for name in names if name in in_data and name in in_shared]:
            raise ValueError(f"{listed(twice)} is in both data and shared: keep one")
        names = names or in_data[:1]  # a formula of an intercept alone must still know the number of rows
        own = {name: pick(data, name) for name in names if name in in_data} | given
        common = {name: pick(shared, name) for name in names if name in in_shared}
        return cls(own, common, recipes, (data, shared), conventions)

    @property
    def formulas(self) -> dict[str, Formula]:
        return {name: recipe for name, recipe in self.recipes.items() if isinstance(recipe, Formula)}

    def in_one_order(self, stacked: bool = False) -> Inputs:
        """With the rows of all columns paired by their labels. With `stacked`, own columns have a dataset axis."""
        if not stacked:
            return replace(self, own=paired(self.own), shared=paired(self.shared))
        own, shared = paired_datasets(self.own, self.shared)
        own |= {name: in_one_order(parts, name) for name, parts in own.items() if isinstance(parts, list | tuple)}
        return replace(self, own=own, shared=shared, stacked=True)

    def build(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Each argument's column: those that draw on the data, and those that are all shared.

        In place of its matrix, a formula has each row's position among those of `rows`.
        """
        made = {name: self._make(name, recipe) for name, recipe in self.recipes.items()}
        made |= self._with_entries_in_order(made)
        common = {name: made.pop(name) for name, recipe in self.recipes.items() if self.is_shared(recipe)}
        return made, common

    def column(self, cluster: str) -> Any:
        """The column of cluster labels that has this name."""
        for table in self.tables:
            if cluster in (column_names(table) or ()):
                return pick(table, cluster)
        raise ValueError(f"cluster={cluster!r} is not among the columns of the data")

    def clusters(self, cluster: Any) -> Any:
        """Cluster labels that are given later, as they are or by the name of their column."""
        labels = self.column(cluster) if isinstance(cluster, str) else cluster
        return replace(self, own={**self.own, CLUSTER: labels}).in_one_order(self.stacked).own[CLUSTER]

    def is_shared(self, recipe: Recipe) -> bool:
        return bool(recipe.names) and all(name in self.shared for name in recipe.names)

    def rows(self, recipe: Recipe) -> tuple[dict[Any, Any], int, Callable[[NDArray[Any]], Any]]:
        """A recipe's columns with all datasets end to end, the number of rows, and the way back."""
        columns, leading = {**self.shared, **self.own}, 2 if self.stacked and not self.is_shared(recipe) else 1
        if not recipe.names:  # a formula of an intercept alone
            blanks = [_blank(column, leading) for column in self.own.values()]
            return ({}, *_end_to_end({"": next((one for one in blanks if np.iterable(one)), 0)}, leading)[1:])
        return _end_to_end({name: columns[name] for name in recipe.names}, leading, isinstance(recipe, Formula))

    def _make(self, argument: str, recipe: Recipe) -> Any:
        if isinstance(recipe, Picked) and recipe.as_labels:
            return self._numbered(recipe)
        if isinstance(recipe, Picked) and not recipe.side_by_side:
            (name,) = recipe.names
            column = (self.own if name in self.own else self.shared)[name]
            if name == argument or is_resident(column) or is_listed(values := plain(column)):
                return column
            return Labelled(read_numbers(values, called(name)), entry_labels(column))  # now, to name it in a message
        columns, count, restore = self.rows(recipe)
        if isinstance(recipe, Formula):
            return restore(np.arange(count))
        parts = [read_numbers(columns[name], called(name)) for name in recipe.names]
        return Labelled(restore(np.stack(parts, 1, dtype=float)), list(map(str, recipe.names)))

    def _numbered(self, recipe: Picked) -> Labelled:
        (name,) = recipe.names
        if not (self.stacked and name in self.own):
            codes, levels = numbered({**self.shared, **self.own}[name], called(name))
            return Labelled(codes, None, levels=levels)
        columns, _, restore = self.rows(recipe)
        codes, levels = numbered(columns[name], called(name))
        return Labelled(restore(codes), None, levels=levels)

    def _with_entries_in_order(self, made: Mapping[str, Any]) -> dict[str, Labelled]:
        """The matrices that have the columns of an earlier fit, or of another argument, in another order.

        One that a parameter is like keeps its order, since that parameter's values follow by label.
        """
        like, fitted = self.conventions.like, self.conventions.encoding.labels
        if like is None or (len(made) < 2 and not fitted):
            return {}
        labels = {name: list(found) for name, column in made.items() if (found := entry_labels(column))}
        leads, moved = [labels[name] for name in labels if name in like], {}
        for name in (name for name in labels if name not in like):
            own, recipe = labels[name], self.recipes[name]
            chosen = isinstance(recipe, Picked) and recipe.side_by_side  # the user has spelled its order out
            orders = [*(() if chosen else leads), list(fitted.get(name, own)), own]
            order = next(order for order in orders if sorted(order) == sorted(own))
            if order != own and len(set(own)) == len(own):
                at, column = list(map(own.index, order)), plain(made[name])
                listed_ = self.stacked and not self.is_shared(recipe) and is_listed(column)
                parts = [read_numbers(part, called(name))[..., at] for part in (column if listed_ else [column])]
                moved[name] = Labelled(parts if listed_ else parts[0], order)
            leads += [] if chosen else [order]
        return moved


def left_to_fill(wanted: Wanted, filled: Sequence[Any]) -> str:
    """The argument that a bare array stands for."""
    left = [name for name in wanted.required or wanted.optional[:1] if name not in filled]
    if len(left) != 1:
        raise ValueError(
            f"a bare array can fill one data argument, but the density has {len(left)} to fill ({listed(left)}). "
            "Pass the columns by name, and check that every parameter is in params"
        )
    return left[0]


def _recipe(source: Any, available: Sequence[Any], codings: Mapping[str, Coding]) -> Recipe:
    if isinstance(source, str) and "~" in source and source not in available:
        return Formula.parse(source, available, codings)
    if not np.iterable(source) or isinstance(source, str):
        return Picked((source,))
    if isinstance(source, set | frozenset):
        raise ValueError("a set in columns has another order in every run: give a list of names")
    if not (names := tuple(source)) or not all(isinstance(name, str | int) for name in names):
        raise ValueError("each entry of columns must be a name, a list of names or a formula such as '~ age + C(race)'")
    return Picked(names, side_by_side=True)


def _by_column(datasets: Sequence[Any]) -> dict[Any, list[Any]]:
    first, *others = (column_names(dataset) or [] for dataset in datasets)
    everywhere = set(first).intersection(*others)
    return {name: [pick(dataset, name) for dataset in datasets] for name in first if name in everywhere}


def _blank(column: Any, leading: int) -> Any:
    """Zeros, one for each of its rows."""
    if leading == 2 and is_listed(values := plain(column)):
        return [np.zeros(len(part)) for part in values]
    return np.broadcast_to(0.0, (len(column),) if isinstance(column, list) else _shape(column)[:leading])


def _shape(column: Any) -> Shape:
    if as_series(column) is not None:
        return (len(column),)
    return np.shape(column.values if isinstance(column, Labelled) else column)


def _end_to_end(
    columns: Mapping[Any, Any], leading: int, flat: bool = False
) -> tuple[dict[Any, Any], int, Callable[[NDArray[Any]], Any]]:
    """The columns have so many axes before a row's. With `flat`, a row must be one value."""
    lists = {name: column for name, column in columns.items() if leading == 2 and is_listed(column)}
    lengths = {tuple(map(len, column)) for column in lists.values()}
    if len(lists) == len(columns) and len(lengths) == 1:
        ends = np.cumsum(lengths.pop())
        joined = {name: _join(column) for name, column in lists.items()}
        return joined, int(ends[-1]), lambda rows: np.split(rows, ends[:-1])
    try:
        columns = {name: [plain(part) for part in c] if name in lists else c for name, c in columns.items()}
        shapes = {name: _shape(plain(column) if is_dask(column) else column) for name, column in columns.items()}
        shapes = {name: s[:-1] if len(s) > leading and s[-1] == 1 else s for name, s in shapes.items()}
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"the columns {listed(list(columns))} must have equal lengths") from None
    if flat and len(shape) > leading:
        raise ValueError(f"a formula needs one value in each row of {listed(list(columns))}, not shape {shape}")
    rows = {name: _spread(column, shapes[name], shape) for name, column in columns.items()}
    return rows, math.prod(shape), lambda rows: rows.reshape((*shape, *rows.shape[1:]))


def _join(parts: Sequence[Any]) -> Any:
    values = [unmasked(plain(part)) for part in parts]
    joined = np.concatenate([part for part in values if len(part)] or values)
    joined = joined[:, 0] if joined.shape[1:] == (1,) else joined
    orders = [categories(part) for part in parts] if categories(parts[0]) else [None]
    return _categorical(joined, orders[0]) if all(order == orders[0] for order in orders) else joined


def _spread(column: Any, own: Shape, shape: Shape) -> Any:
    if own == shape and len(shape) == 1 and (as_series(column) is not None or categories(column)):
        return column
    values = np.reshape(np.asarray(unmasked(plain(column))), own)
    return _categorical(np.broadcast_to(values, shape).ravel(), categories(column))


def _categorical(values: NDArray[Any], order: Sequence[Any] | None) -> Any:
    """Categories keep their order, which decides the baseline. Only a formula uses it, and that needs pandas."""
    return sys.modules["pandas"].Categorical(values, order) if order and "pandas" in sys.modules else values
