"""Published datasets with answers from R and NIST. They are kept beside the checkout, in ../shared/reference."""

import importlib
import sys
from functools import cache
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import autolik as al

FOLDER = Path(__file__).parents[2] / "shared" / "reference"
if not FOLDER.is_dir():
    pytest.skip("the reference datasets are not beside this checkout", allow_module_level=True)
sys.path.append(str(FOLDER))
corpora, grouped = map(importlib.import_module, ["corpora", "grouped"])

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::autolik.FitWarning"),
]

BINARY = al.integers(0, 1)
INTEGRATED = ("Bennett5", "ENSO", "Hahn1", "MGH10", "Misra1a")  # for certified errors: each compiles a quadrature
RESPONSES = {
    "firth_endometrial": {"hg": BINARY},
    "logistic_birthwt": {"low": BINARY},
    "probit_birthwt": {"low": BINARY},
    "gamma_aircondit": {"y": al.positive()},
    "gamma_groundbeef": {"y": al.positive()},
    "poisson_ships": {"y": al.counts()},
}


@cache
def load(name):
    case, answer = corpora.real_case(name)
    return al.Model(case.logpdf, case.params, joint=case.joint, response=RESPONSES.get(name)), case, answer


def fitted(name, **options):
    model, case, answer = load(name)
    return model.fit(case.data, **case.options, **options), answer.get("extras")


def agree(found, expected, rtol=1e-5):
    assert_allclose([found[name] for name in expected], list(expected.values()), rtol=rtol)


@pytest.mark.parametrize("name", sorted(path.stem for path in (FOLDER / "real").glob("*.json")))
def test_real_data(name):
    (fit, _), (_, case, answer) = fitted(name), load(name)
    assert fit.status in case.status
    if fit.converged:
        assert all(abs(fit.params[key] - value) < 1e-5 * case.se[key] for key, value in case.estimates.items())
        agree(fit.se, case.se)
        assert_allclose(fit.loglik, answer["loglik"], rtol=1e-8)


@pytest.mark.parametrize("name", ["gev_portpirie", "logistic_birthwt", "negbin_quine"])
def test_profile_intervals(name):
    fit, extras = fitted(name)
    agree(fit.ci(method="profile", names=list(extras["profile_95"])), extras["profile_95"], 1e-4)


def test_return_level():
    fit, extras = fitted("gev_portpirie")
    level = fit.derive(lambda loc, scale, shape: loc + scale * ((-jnp.log(0.99)) ** -shape - 1) / shape)
    expected = extras["return_level_100"]
    assert_allclose([level.value, level.se], [expected["estimate"], expected["se"]], rtol=1e-5)
    assert_allclose(level.ci(method="profile"), expected["profile_95"], rtol=1e-5)


@pytest.mark.parametrize("name", ["gamma_aircondit", "gamma_groundbeef", "logistic_birthwt"])
def test_cox_snell(name):
    fit, extras = fitted(name)
    agree(fit.bias_corrected().params, extras["cox_snell"]["params"])


def test_firth_and_separation():
    fit, extras = fitted("logistic_birthwt", firth=True)
    agree(fit.params, extras["firth"]["params"])
    (fit, extras), answer = fitted("firth_endometrial", firth=True), load("firth_endometrial")[2]
    agree(fit.params, answer["params"])
    agree(fit.se, answer["se_observed"])
    assert_allclose(fit.loglik + np.linalg.slogdet(fit.information)[1] / 2, extras["penalised_loglik"], rtol=1e-7)
    plain, _ = fitted("firth_endometrial")
    assert [name for name, value in plain.params.items() if np.isnan(value)] == extras["separation"]["infinite"]
    agree(plain.params, extras["separation"]["limit_params"])
    assert_allclose(plain.loglik, extras["separation"]["supremum_loglik"], rtol=1e-9)


def test_covariances():
    for name in ("poisson_ships", "poisson_cluster_epil"):
        fit, extras = fitted(name)
        agree(fit.with_covariance("sandwich").se, extras["sandwich_hc0"]["se"])
    agree(fit.with_covariance("sandwich", cluster="subject").se, extras["cluster"]["se_cadjust_true"])
    fit, extras = fitted("probit_birthwt")
    agree(fit.with_covariance("expected").se, extras["se_expected"])
    for name in ("ar1_lh", "arma11_lh"):
        fit, extras = fitted(name)
        agree(fit.se, extras["se_arima"], 1e-4)


def test_nested_tests():
    fit, extras = fitted("poisson_ships")
    expected = extras["nested_test"]
    null = dict.fromkeys(expected["zero"], 0)
    tests = {method: fit.test(null, method) for method in ("wald", "lr", "score")}
    for key, test in (tests | {"wald_hc0": fit.with_covariance("sandwich").test(null)}).items():
        assert_allclose([test.statistic, test.pvalue, test.df], [*expected[key].values(), expected["df"]], rtol=1e-4)
    restricted, _ = fitted("poisson_ships", fixed=null)
    agree(restricted.params, expected["null_params"])
    assert_allclose(restricted.loglik, expected["null_loglik"])


def test_covariance_parameter():
    _, case, answer = load("mvnormal_setosa")
    fit = al.models.multivariate_normal(4).fit(np.column_stack(list(case.data.values())))
    (name,) = [name for name, value in fit.params.items() if value.ndim == 2]
    assert_allclose(fit.params[name], answer["extras"]["covariance"]["estimate"], rtol=1e-6)
    assert_allclose(fit.se[name], answer["extras"]["covariance"]["se"], rtol=1e-5)


@pytest.mark.parametrize("problem", corpora.nist_problems(), ids=lambda problem: problem["name"])
def test_nist(problem):
    cases = [corpora.nist_case(problem, problem[start], start) for start in ("start1", "start2")]
    model = al.Model(cases[0].logpdf, cases[0].params, response={"y": al.real()})
    n, p = problem["n"], len(cases[0].estimates)
    errors = dict(zip(cases[0].estimates, np.array(problem["certified_sd"]) * np.sqrt((n - p) / n), strict=True))
    for case in cases:
        fit = model.fit(case.data, **case.options)
        assert fit.converged
        agree(fit.params, case.estimates, 1e-6)
        # Lanczos1's residuals are a few hundred roundings of its data. That limits its errors to about three digits,
        # and its density is too narrow to integrate, but the observed information is then the expected one.
        rounding = np.spacing(abs(case.data["y"]).max()) / fit.params["sigma"]
        if rounding > 1e-5:
            agree(fit.se, errors, rounding / 2)
        elif problem["name"] in INTEGRATED:
            agree(fit.with_covariance("expected").se, errors)


# Of the kinds that test_groups.py lacks. Each compiles for ten seconds, and grouped.py runs all the others.
@pytest.mark.parametrize("name", ["epilepsy_rates", "salamander_mating", "sleepstudy", "toenail"])
def test_models_with_groups(name):
    (model, options), (frame, design, answer) = grouped.CASES[name], grouped.read(name, FOLDER / "groups")
    assert grouped.disagreement(model().fit(frame, **design, **options), answer) == ""
