"""Whitening, and the quadratic forms behind tests and standard errors."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autolik._matrices import NULL, delta_variance, quadratic_form, whiten

UNITS = np.array([1e-60, 1.0, 1e5, 1e80])


@pytest.fixture
def matrices(rng):
    root = rng.normal(size=(3, 4, 9))
    return root @ root.mT


def in_units(matrices):
    return matrices * UNITS * UNITS[:, None]


def test_whitening_gives_the_identity_whatever_the_units(matrices):
    white = whiten(in_units(matrices))
    assert_allclose(white.basis.mT @ in_units(matrices) @ white.basis, [np.eye(4)] * 3, atol=1e-12)
    errors = np.sqrt(np.einsum("dii->di", matrices))
    assert_allclose(white.eigenvalues, np.linalg.eigvalsh(matrices / errors[:, None] / errors[..., None]))


def test_whitening_keeps_the_signs_of_an_indefinite_matrix():
    matrix = np.array([[[1.0, 2.0], [2.0, -3.0]]])
    basis = whiten(matrix).basis
    assert_allclose(basis.mT @ matrix @ basis, [np.diag([-1, 1])], atol=1e-14)


def test_a_given_scale_is_used(matrices):
    assert_allclose(whiten(matrices, scale=np.full((3, 4), 2.0)).eigenvalues, np.linalg.eigvalsh(matrices) / 4)


def test_held_coordinates_take_no_part_and_have_columns_of_their_own(matrices):
    held = np.array([False, True, False, True])
    basis = whiten(np.where(held | held[:, None], np.nan, matrices), held).basis
    free = basis[:, ~held]
    assert_allclose(free @ free.mT, np.linalg.inv(matrices[:, ~held][..., ~held]))
    assert_array_equal(abs(basis[:, held]) > 1e-14, [np.eye(4, dtype=bool)[2:]] * 3)
    assert_allclose(free[..., 2:], 0, atol=1e-14)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@np.errstate(all="ignore")
def test_a_matrix_that_is_not_finite_spoils_no_other(matrices, bad):
    matrices[1, 0, 2] = matrices[1, 2, 0] = bad
    assert_array_equal(np.isnan(whiten(matrices).eigenvalues), np.repeat([[False], [True], [False]], 4, 1))


def refine(design, held=False):
    """From the products of rows that are turned first, as a second pass over the data gives them."""
    first = whiten((design.T @ design)[None], held)
    turned = design @ (first.basis * ~first.held[..., None])
    return first, *first.refined(turned.mT @ turned)


@pytest.mark.parametrize("held", [[False] * 3, [False, False, True]])
def test_refining_recovers_what_rounding_took_from_an_ill_conditioned_matrix(rng, held):
    design, free = np.column_stack([np.ones(20), 1e9 + rng.normal(size=20), rng.normal(size=20)]), ~np.array(held)
    with mpmath.workdps(60):
        columns = mpmath.matrix(design[:, free].tolist())
        exact = np.array(((columns.T * columns) ** -1).tolist(), float)
    first, second, change = refine(design, held)
    rough, fine = (white.basis[0, free] @ white.basis[0, free].T for white in (first, second))
    assert not np.allclose(rough, exact, rtol=0.5, atol=0)
    assert_allclose(fine, exact, rtol=1e-5)
    assert_allclose(first.basis @ change, second.basis, rtol=1e-9, atol=1e-20)
    assert (second.eigenvalues > NULL).all()


def test_refining_shows_a_direction_that_is_truly_null(rng):
    x = rng.normal(size=20)
    _, white, _ = refine(np.column_stack([np.ones(20), x, 3 - 2 * x]))
    assert_array_equal(white.eigenvalues[0] > NULL, [False, True, True])
    assert_allclose(white.basis[0, :, 0] / white.basis[0, 2, 0], [-3, 2, 1])


def test_a_quadratic_form_does_not_depend_on_the_units(matrices, rng):
    vector = rng.normal(size=(3, 4))
    expected = [v @ np.linalg.solve(matrix, v) for v, matrix in zip(vector, matrices, strict=True)]
    assert_allclose(quadratic_form(vector * UNITS, in_units(matrices)), expected)


def test_a_quadratic_form_needs_a_clearly_positive_definite_matrix():
    correlations = [[[1, r], [r, 1]] for r in (1 - 1e-9, 1 - 1e-15, 1, 2, np.nan)]
    found = quadratic_form(np.ones((7, 2)), np.array([*correlations, np.diag([1, 0]), np.diag([1, -1])]))
    assert_allclose(found, [2 / (2 - 1e-9), *[np.nan] * 6])


def test_a_delta_variance_has_the_shape_of_its_quantity(matrices, rng):
    gradient = rng.normal(size=(3, 2, 5, 4))
    assert_allclose(delta_variance(gradient, matrices), np.einsum("dabi,dij,dabj->dab", gradient, matrices, gradient))


@pytest.mark.parametrize(
    ("gradient", "covariance", "expected"),
    [
        ([3, 0], [[2, np.nan], [np.nan, np.nan]], 18),
        ([3, 1], [[2, np.nan], [np.nan, np.nan]], np.nan),
        ([0, 0], [[np.nan] * 2] * 2, np.nan),
        ([3, np.inf], [[2, 0], [0, 0]], 18),
        ([0, 0], [[2, 1], [1, 2]], 0),
        ([1, -1], [[1, 1], [1, 1 + 2**-30]], 2**-30),
        ([1, -1], [[1, 1], [1, 1 + 2**-50]], np.nan),
    ],
    ids=["unknown but unused", "unknown", "all unknown", "fixed", "constant", "cancelling", "cancelled"],
)
def test_a_delta_variance_is_nan_only_where_it_cannot_be_known(gradient, covariance, expected):
    assert_allclose(delta_variance(np.array([gradient], float), np.array([covariance], float)), [expected])
