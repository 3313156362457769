"""The sets in which parameters and responses live."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from autolik._types import Floats, Ints, Keys, Mask, NumpyOrJax, Shape

_ROUNDING = 1e-14

Per = str | Sequence[str] | None


@dataclass(frozen=True)
class Domain:
    """Arrays whose entries each lie between two bounds. Subclasses tie the entries together.

    Methods take any number of leading batch axes.
    """

    shape: Shape = ()
    low: float = -math.inf
    high: float = math.inf
    like: str | None = None
    discrete: bool = False
    per: Keys = ()  # the columns of labels for whose levels it has a value each

    def entries(self) -> list[Shape]:
        """The indices of the entries that matrices cover."""
        return list(np.ndindex(self.shape))

    def flatten(self, value: NumpyOrJax) -> NumpyOrJax:
        return value.reshape(*value.shape[: value.ndim - len(self.shape)], math.prod(self.shape))

    def unflatten(self, flat: NumpyOrJax) -> NumpyOrJax:
        return flat.reshape((*flat.shape[:-1], *self.shape))

    def limits(self) -> tuple[Floats, Floats]:
        """The lower and upper bound of every entry."""
        return np.full(self.shape, float(self.low)), np.full(self.shape, float(self.high))

    def bounds(self) -> tuple[Floats, Floats]:
        """The lower and upper bound of each flat entry."""
        low, high = map(self.flatten, self.limits())
        return low, high

    def box(self) -> tuple[Floats, Floats]:
        """The lower and upper bound of each box coordinate."""
        return self.bounds()

    def to_box(self, flat: NumpyOrJax) -> NumpyOrJax:
        return flat

    def from_box(self, point: NumpyOrJax) -> NumpyOrJax:
        """The whole value at these box coordinates."""
        return self.unflatten(point)

    def centre(self) -> Floats:
        """A neutral flat value to start from."""
        low, high = self.low, self.high
        if math.isfinite(low):
            middle = (low + high) / 2 if math.isfinite(high) else low + max(1, abs(low))
        else:
            middle = high - max(1, abs(high)) if math.isfinite(high) else 0
        return np.full(len(self.entries()), float(middle))

    def complete(self, flat: Floats, known: Mask) -> Floats:
        """Rows of flat values whose entries that are not known have made room for those that are."""
        return flat

    def excludes(self, value: NumpyOrJax) -> NumpyOrJax:
        """Whether an observed value lies outside the bounds, which themselves count as inside."""
        return (value < self.low) | (value > self.high) | (abs(value) == math.inf) | (self.discrete & (value % 1 > 0))

    def variances(self, covariance: Floats) -> Floats:
        """The variance of every entry, from the covariance matrix of the flat ones."""
        return self.unflatten(np.diagonal(covariance, axis1=-2, axis2=-1))

    def describe(self) -> str:
        if self.discrete:
            return f"a whole number from {self.low:g}" + (f" to {self.high:g}" if self.high < math.inf else " up")
        named = {(-math.inf, math.inf): "finite", (0, math.inf): "positive"}
        return named.get((self.low, self.high), f"between {self.low:g} and {self.high:g}")

    def holding(self, fixed: Mask) -> Domain:
        """The same set, in box coordinates in which these flat entries can be held still."""
        return self

    def with_shape(self, shape: Shape) -> Domain:
        return replace(self, shape=shape)


@dataclass(frozen=True)
class Tied(Domain):
    """Entries that constrain each other. Their box coordinates do not, and those of held entries are the entries."""

    held: tuple[int, ...] = ()  # flat positions

    def holding(self, fixed: Mask) -> Domain:
        return replace(self, held=tuple(np.flatnonzero(fixed).tolist()))

    @property
    def _is_held(self) -> Mask:
        return np.isin(np.arange(len(self.entries())), self.held)


class Simplex(Tied):
    """In the box, each weight is given as its share of what the held and the earlier weights leave."""

    def entries(self) -> list[Shape]:
        return super().entries()[:-1]

    def flatten(self, value: NumpyOrJax) -> NumpyOrJax:
        return value[..., :-1]

    def unflatten(self, flat: NumpyOrJax) -> NumpyOrJax:
        xp = flat.__array_namespace__()
        last = 1 - flat.sum(-1, keepdims=True)
        return xp.concatenate([flat, xp.where(abs(last) < _ROUNDING, 0.0, last)], -1)

    def variances(self, covariance: Floats) -> Floats:
        others, last = np.diagonal(covariance, axis1=-2, axis2=-1), np.nansum(covariance, (-2, -1))
        held = (others == 0).all(-1)
        last = np.where(held | (last > _ROUNDING * np.nansum(others, -1)), last, np.nan)  # or else it is on its bound
        return np.concatenate([others, last[..., None]], -1)

    def to_box(self, flat: NumpyOrJax) -> NumpyOrJax:
        xp, held = flat.__array_namespace__(), self._is_held
        others = xp.where(held, 0.0, flat)
        left = 1 - (flat - others).sum(-1, keepdims=True) - (xp.cumsum(others, -1) - others)
        used_up = abs(left - flat) < _ROUNDING  # the later weights are zero, but for rounding
        return xp.where(held, flat, xp.where(used_up, 1.0, flat / xp.where(used_up, 1.0, left)))

    def from_box(self, point: NumpyOrJax) -> NumpyOrJax:
        xp = point.__array_namespace__()
        if self.held:
            held = np.append(self._is_held, False)
            given = xp.concatenate([point, point[..., :1]], -1) * held
            left = 1 - given.sum(-1, keepdims=True)
            left = xp.where(left.real < _ROUNDING, xp.where(left.real > -_ROUNDING, 0.0, np.nan), left)
            return given + left * replace(self, held=()).from_box(point * ~held[:-1])
        one = xp.ones_like(point[..., :1])
        return xp.concatenate([point, one], -1) * xp.concatenate([one, xp.cumprod(1 - point, -1)], -1)

    def centre(self) -> Floats:
        return np.full(self.shape[0] - 1, 1 / self.shape[0])

    def complete(self, flat: Floats, known: Mask) -> Floats:
        return np.where(known, flat, (1 - flat @ known)[:, None] / (self.shape[0] - known.sum()))

    def describe(self) -> str:
        return "positive weights that sum to 1"


class Ordered(Tied):
    """The box holds some entries as anchors: those that are held, or else the first.

    Each other entry is given by its gap from its neighbour on the anchors' side. Between two anchors, that is a share
    of what is left up to the next.
    """

    @property
    def anchors(self) -> tuple[int, ...]:
        return self.held or (0,)

    def box(self) -> tuple[Floats, Floats]:
        low, high = np.zeros(self.shape), np.full(self.shape, np.inf)
        high[self.anchors[0] : self.anchors[-1]] = 1
        low[list(self.anchors)], high[list(self.anchors)] = -np.inf, np.inf
        return low, high

    def to_box(self, flat: NumpyOrJax) -> NumpyOrJax:
        xp, places, anchors = flat.__array_namespace__(), np.arange(self.shape[0]), np.array(self.anchors)
        lower, between = places - (places > anchors[0]), (anchors[0] < places) & (places < anchors[-1])
        gap = flat[..., np.minimum(lower + 1, places[-1])] - flat[..., lower]
        room = flat[..., anchors[np.minimum(np.searchsorted(anchors, places), len(anchors) - 1)]] - flat[..., lower]
        return xp.where(np.isin(places, anchors), flat, gap / xp.where(between & (room != 0), room, 1.0))

    def from_box(self, point: NumpyOrJax) -> NumpyOrJax:
        xp, anchors = point.__array_namespace__(), self.anchors
        (row, column), first, last = np.indices(self.shape * 2), anchors[0], anchors[-1]
        downward, upward = (column <= row) & (row < first), (last < row) & (row <= column)
        flat = point @ (1.0 * (row == np.clip(column, first, last)) + upward - downward)
        for low, high in pairwise(anchors):
            between = (low < column[0]) & (column[0] < high)
            top, room = point[..., high, None], point[..., high, None] - point[..., low, None]
            flat = xp.where(between, top - room * xp.cumprod(1 - point * between, -1), flat)
            flat = xp.where(room.real < 0, np.nan, flat)
        return flat

    def centre(self) -> Floats:
        return np.arange(float(self.shape[0])) - (self.shape[0] - 1) / 2

    def complete(self, flat: Floats, known: Mask) -> Floats:
        places, anchors = np.arange(len(known)), np.flatnonzero(known)
        shares = np.array([np.interp(places, anchors, row) for row in np.eye(len(anchors))])
        beyond = places - np.clip(places, anchors[0], anchors[-1])
        nearest = flat[:, known] @ shares
        return nearest + beyond * np.maximum(abs(nearest) / 1000, 1)  # a step of one may be lost to rounding

    def describe(self) -> str:
        return "in increasing order"


class Covariance(Tied):
    """The box holds the factors of L D L': D on the diagonal, and the unit triangle L below it.

    In the row of a held variance, partial correlations take the place of L. Those rows are factored first, so that
    only a held covariance between two of them can still leave the domain. The matrix is then NaN.
    """

    def entries(self) -> list[Shape]:
        return [(i, j) for i, j in super().entries() if j <= i]

    def flatten(self, value: NumpyOrJax) -> NumpyOrJax:
        return value[(..., *np.tril_indices(self.shape[0]))]

    def unflatten(self, flat: NumpyOrJax) -> NumpyOrJax:
        position = np.zeros(self.shape, int)
        position[np.tril_indices(self.shape[0])] = np.arange(flat.shape[-1])
        return flat[..., np.maximum(position, position.T)]

    def limits(self) -> tuple[Floats, Floats]:
        low, high = super().limits()
        np.fill_diagonal(low, 0)
        return low, high

    def box(self) -> tuple[Floats, Floats]:
        (low, high), held = self.bounds(), self.unflatten(self._is_held)
        correlation = self.flatten(np.diag(held) & np.diag(held)[:, None] & ~held)
        return np.where(correlation, -1.0, low), np.where(correlation, 1.0, high)

    def to_box(self, flat: NumpyOrJax) -> NumpyOrJax:
        xp, (order, held) = flat.__array_namespace__(), self._factoring()
        rest, rows, columns = _permuted(self.unflatten(flat), order), np.arange(self.shape[0]), []
        for j in range(self.shape[0]):
            column, pivot = rest[..., j], rest[..., j, j, None]
            factor = column / xp.where(column == 0, 1.0, pivot)
            spread = xp.sqrt(abs(xp.linalg.diagonal(rest) * pivot)) if self.held else pivot
            unit = xp.where(np.diag(held), spread, pivot)
            done = (column == 0) | (rows < j)  # above the pivot, only rounding errors are left
            columns.append(xp.where(rows == j, pivot, column / xp.where(done, 1.0, unit)))
            rest = rest - factor[..., :, None] * column[..., None, :]
        factors = self.unflatten(self.flatten(xp.stack(columns, -1)))
        return xp.where(self._is_held, flat, self.flatten(_permuted(factors, np.argsort(order))))

    def from_box(self, point: NumpyOrJax) -> NumpyOrJax:
        if self.held:
            return self._column_by_column(point)
        factors, identity = self.unflatten(point), np.eye(self.shape[0])
        triangle = factors * np.tri(self.shape[0], k=-1) + identity
        return (triangle * (factors * identity).sum(-1)[..., None, :]) @ triangle.mT

    def _column_by_column(self, point: NumpyOrJax) -> NumpyOrJax:
        xp, (order, held), rows = point.__array_namespace__(), self._factoring(), np.arange(self.shape[0])
        given = _permuted(self.unflatten(point), order)
        matrix, outside = xp.zeros_like(given), np.zeros(1, bool)
        for j in rows:
            rest = given - matrix
            pivot = (rest if held[j, j] else given)[..., j, j, None]
            below = np.diag(held) & (rows > j)
            outside = outside | (pivot.real < -_ROUNDING * given[..., j, j, None].real)
            product = xp.linalg.diagonal(rest) * pivot
            root = xp.sqrt(xp.where(below & (product.real > 0), product, 1.0)) * (product.real > 0)
            unit = xp.where(below, root, pivot)
            column = xp.where(rows == j, pivot, xp.where(held[j], rest[..., j], given[..., j] * unit)) * (rows >= j)
            matrix = matrix + (column / xp.where(pivot == 0, 1.0, pivot))[..., :, None] * column[..., None, :]
        matrix = xp.where(outside[..., None], np.nan, xp.where(held, given, matrix))
        return _permuted(matrix, np.argsort(order))

    def _factoring(self) -> tuple[Ints, Mask]:
        """The order of the rows, and the held entries in that order."""
        held = self.unflatten(self._is_held)
        # Those with held covariances come first of all, since a first column is bound by nothing else.
        order = np.lexsort((-(held & np.diag(held)).sum(1) * np.diag(held), ~np.diag(held)))
        return order, _permuted(held, order)

    def centre(self) -> Floats:
        return np.array([float(i == j) for i, j in self.entries()])

    def complete(self, flat: Floats, known: Mask) -> Floats:
        # Free variances grow until they dominate the covariances that are given.
        matrix = self.unflatten(np.where(known, flat, 0.0))
        variances = np.diagonal(matrix, axis1=1, axis2=2)[:, None]
        needed = 1 + len(known) * (abs(matrix) + matrix**2 / np.where(variances > 0, variances, np.inf)).sum(2)
        return np.where(known, flat, self.flatten(needed[:, None] * np.eye(self.shape[0])))

    def describe(self) -> str:
        return "symmetric and positive definite"


def _permuted(matrix: NumpyOrJax, order: Ints) -> NumpyOrJax:
    return matrix if (np.diff(order) > 0).all() else matrix[..., order[:, None], order]


def real(shape: int | Shape = (), *, like: str | None = None, per: Per = None) -> Domain:
    """Any real number, or an array of them.

    With ``like="x"`` there is one for each column of the data argument ``x``, under that column's label.
    With ``per="subject"`` each level of that column has a value of its own. A list of columns nests their levels.
    """
    if like is not None and shape != ():
        raise ValueError("real() takes a shape or like=, not both")
    return Domain(_shape(shape), like=like, per=_keys(per))


def positive(shape: int | Shape = (), *, per: Per = None) -> Domain:
    """A number above zero, or an array of them."""
    return interval(0, math.inf, shape, per=per)


def unit(shape: int | Shape = (), *, per: Per = None) -> Domain:
    """A number between 0 and 1, or an array of them."""
    return interval(0, 1, shape, per=per)


def interval(low: float, high: float, shape: int | Shape = (), *, per: Per = None) -> Domain:
    """A number between ``low`` and ``high``, either of which may be infinite, or an array of them."""
    if not _are_numbers(low, high) or not low < high:
        raise ValueError(f"an interval needs two numbers with low < high, but got low={low} and high={high}")
    return Domain(_shape(shape), float(low), float(high), per=_keys(per))


def simplex(k: int) -> Domain:
    """``k`` positive weights that sum to 1. Matrices cover the first ``k - 1``."""
    return Simplex((_length(k, least=2),), 0.0, 1.0)


def ordered(k: int) -> Domain:
    """``k`` real numbers in increasing order."""
    return Ordered((_length(k),))


def covariance(d: int) -> Domain:
    """A symmetric positive-definite ``d`` by ``d`` matrix. Matrices cover its lower triangle, row by row."""
    return Covariance((_length(d),) * 2)


def counts() -> Domain:
    """The whole numbers from 0 up. For a response, not a parameter."""
    return integers(0, math.inf)


def integers(low: float, high: float) -> Domain:
    """The whole numbers from ``low`` to ``high``, ends included. For a response, not a parameter."""
    if not _are_numbers(low, high) or not low <= high or any(math.isfinite(end) and end % 1 for end in (low, high)):
        raise ValueError(f"integers() needs whole numbers with low <= high, but got low={low} and high={high}")
    return Domain((), float(low), float(high), discrete=True)


def _are_numbers(*ends: float) -> bool:
    return all(np.ndim(end) == 0 and np.asarray(end).dtype.kind in "iuf" for end in ends)


def _keys(per: Per) -> Keys:
    keys = () if per is None else tuple(per) if isinstance(per, list | tuple) else (per,)
    if per is not None and not (keys and all(isinstance(key, str) for key in keys)):
        raise ValueError("per must be the name of a column of labels, or a list of such names")
    return tuple(dict.fromkeys(map(str, keys)))


def _shape(shape: int | Shape) -> Shape:
    return tuple(map(_length, np.atleast_1d(shape).tolist()))


def _length(length: int, least: int = 1) -> int:
    if not isinstance(length, int | np.integer) or length < least:
        raise ValueError(f"a domain's length must be one whole number of at least {least}, but got {length!r}")
    return int(length)
