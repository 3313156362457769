"""Estimates together with what they came from, and which further inference that allows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from autolik._arrays import in_groups, join, take
from autolik._data.batch import Batch
from autolik._inference import bias, bootstrap, covariance, hypotheses, percentiles, profile
from autolik._inference.delta import delta_method
from autolik._inference.digest import Digest, digest
from autolik._inference.estimates import Estimates
from autolik._inference.fitting import fit_from
from autolik._inference.maximum import Maximum
from autolik._inference.premises import AT_EDGE, SWAMPED, at_edge, require_as_fitted
from autolik._inference.quantity import Quantity
from autolik._inference.sample import Sample
from autolik._inference.warning import refuse_or_warn, warn, warn_of_nan
from autolik._parameters.layout import Layout
from autolik._parameters.values import Values, read_values, require_inside
from autolik._reach import Opaque
from autolik._seeds import generator
from autolik._types import Floats, Ints, Mask

Method = Literal["maximum likelihood", "Firth", "Cox-Snell"]

_REFITTED_VALUES = 2**21  # datasets times replicates times entries, at once
_NO_END = "the likelihood could not be computed or maximised there, or the sandwich does not hold"


@dataclass(frozen=True)
class Analysis(Opaque):  # to pickle it takes a snapshot of the model, which may reach this fit
    estimates: Estimates
    layout: Layout
    weighted: bool
    method: Method = "maximum likelihood"
    covariance_kind: str = "observed"
    penalised: bool = False
    source: Sample | None = None
    observed: Estimates | None = None  # as they were fitted, while the estimates hold another covariance
    clustered: Sample | None = None  # with the clusters of a sandwich
    stored_digest: Digest | None = None  # of data that are not at hand

    @classmethod
    def of(cls, sample: Sample, estimates: Estimates, firth: bool) -> "Analysis":
        kind, penalised = "sandwich" if sample.weighted else "observed", sample.specification.log_prior is not None
        method: Method = "Firth" if firth else "maximum likelihood"
        estimates = covariance.without_prior(sample, estimates) if len(estimates.status) else estimates
        return cls(estimates, sample.layout, sample.weighted, method, kind, penalised, sample.sealed())

    def __len__(self) -> int:
        return len(self.estimates.status)

    def __getitem__(self, datasets: Ints) -> "Analysis":
        estimates, observed, stored = take((self.estimates, self.observed, self.stored_digest), datasets)
        source, clustered = (sample and sample[datasets] for sample in (self.source, self.clustered))
        return replace(
            self, estimates=estimates, observed=observed, source=source, clustered=clustered, stored_digest=stored
        )

    def __getstate__(self) -> dict[str, Any]:
        """A pickle keeps every number, but not the model or the data."""
        state = vars(self) | {"source": None, "clustered": None}
        with suppress(ValueError):  # the data have changed, or there are no fits
            state["stored_digest"] = self.digest()
        return state

    @property
    def has_data(self) -> bool:
        """Whether they are at hand, unlike those of a pickle or on a cluster."""
        return self.source is not None and isinstance(self.source.batch, Batch) and len(self) > 0

    def digest(self) -> Digest | None:
        return digest(self.sample) if self.has_data else self.stored_digest

    @property
    def sample(self) -> Sample:
        self._require_fits()
        if self.source is None:
            raise ValueError("this needs the model and the data, which a pickled, bootstrap or lazy fit does not keep")
        sample = self.source.reopened()
        if not sample.checksums:  # they were fitted on a cluster, and have been read again
            require_as_fitted(sample, self.estimates)
        return sample

    @property
    def aic(self) -> Floats:
        return self._criterion(2.0)

    @property
    def bic(self) -> Floats:
        return self._criterion(np.log(np.maximum(self.estimates.n, 1e-300)))

    def _criterion(self, penalty: float | Floats) -> Floats:
        return self.unless_weighted(penalty * self.estimates.free.sum(1) - 2 * self.estimates.loglik)

    def unless_weighted(self, array: Floats) -> Floats:
        return np.full_like(array, np.nan) if self.weighted else array

    def _require_fits(self) -> None:
        if not len(self):
            raise ValueError("this selection holds no fits")

    @property
    def _plain(self) -> Estimates:
        """With the inverse of the curvature as their covariance."""
        if self.observed or self.covariance_kind == "observed":
            return self.observed or self.estimates
        return self.estimates._replace(covariance=self.estimates.inverse_information)

    def require_independent_rows(self, feature: str) -> None:
        if self.covariance_kind == "clustered":
            raise ValueError(
                f"{feature} takes the rows to be independent, but this fit has clusters. "
                "If they are, go back by with_covariance('observed')"
            )

    def at_maximum(self, feature: str) -> Maximum:
        """For what compares values of the likelihood with its maximum."""
        if self.weighted:
            raise ValueError(f"{feature} does not hold with sampling weights: use Wald's method or the bootstrap")
        if self.method != "maximum likelihood":
            raise ValueError(
                f"{feature} needs the maximum, not {self.method} estimates: use Wald's method or the bootstrap"
            )
        robust = self.covariance_kind in ("sandwich", "clustered")
        return Maximum(self.sample, self._plain, self.estimates.masked(self.estimates.covariance) if robust else None)

    def at_edge(self) -> Mask:
        return at_edge(self.sample, self.estimates)

    def with_covariance(self, kind: str, cluster: Any, alone: bool) -> "Analysis":
        if cluster is not None and kind != "sandwich":
            raise ValueError("cluster= goes with the 'sandwich' covariance")
        plain, clustered = self._plain, None if cluster is None else self._with_clusters(cluster)
        match kind:
            case "observed" if not self.weighted:
                found = plain
            case "observed":
                raise ValueError("with sampling weights, only the 'sandwich' covariance holds")
            case "expected":
                found, objections = covariance.expected(self.sample, plain)
                refuse_or_warn(objections, "the expected information does not apply", alone)
            case "opg":
                found = covariance.outer_product(self.sample, plain)
            case "sandwich":
                found = covariance.sandwich(clustered or self.sample, plain)
                warn_of_nan("a standard error", {covariance.UNSEEN: covariance.unseen(found).any(1)})
            case _:
                raise ValueError(f"kind must be 'observed', 'expected', 'opg' or 'sandwich', not {kind!r}")
        name, observed = kind if cluster is None else "clustered", None if kind == "observed" else plain
        return replace(self, estimates=found, covariance_kind=name, observed=observed, clustered=clustered)

    def _with_clusters(self, cluster: Any) -> Sample:
        sample = self.sample
        return replace(sample, batch=sample.batch.with_clusters(cluster))

    def bias_corrected(self, alone: bool) -> "Analysis":
        if self.method != "maximum likelihood":
            raise ValueError(f"{self.method} estimates have no first-order bias left to correct")
        self.require_independent_rows("bias correction")
        estimates, objections = bias.cox_snell(self.sample, self.estimates)
        refuse_or_warn(objections, "there is no bias correction", alone)
        observed = self.observed and self.observed._replace(
            **{name: getattr(estimates, name) for name in bias.CORRECTED}
        )
        return replace(self, estimates=estimates, observed=observed, method="Cox-Snell")

    # The bootstrap

    def bootstrap(self, replicates: int, kind: str | None, cluster: Any, seed: Any) -> "Analysis":
        sample, kind = self._resampled(replicates, kind, cluster)
        digests: list[Digest] = []

        def refit(sample: Sample, start: Floats) -> Estimates:
            digests.append(digest(sample))
            return covariance.without_prior(sample, self._refit(sample, start))

        found = bootstrap.refits(sample, self.estimates, refit, replicates, kind == "parametric", generator(seed))[0]
        if kind == "clusters":  # a refit's own errors would take its rows to be independent
            found = found._replace(covariance=np.full_like(found.covariance, np.nan))
        if kind != "parametric":
            edge = self.at_edge()
            warn_of_nan("an estimate of the refits", {AT_EDGE: edge.any(1)})
            found = found._replace(no_estimate=found.no_estimate | np.repeat(edge, replicates, 0))
        name = "sandwich" if self.weighted else "observed"
        stored = take(join(*digests), np.arange(len(found.status)).reshape(replicates, -1).T.ravel())
        return Analysis(found, self.layout, self.weighted, self.method, name, self.penalised, stored_digest=stored)

    def bootstrap_limits(
        self,
        outputs: percentiles.Outputs,
        level: float,
        replicates: int = 2000,
        kind: str | None = None,
        cluster: Any = None,
        seed: Any = None,
    ) -> Floats:
        """Percentiles of some functions of the refits: (2, datasets, outputs)."""
        sample, kind = self._resampled(replicates, kind, cluster)
        percentiles.require_enough(replicates, level)
        rng, edge = generator(seed), self.at_edge()

        def refit(sample: Sample, start: Floats) -> Estimates:
            found, empty = self._refit(sample, start), np.empty((len(start), 0, 0))
            return found._replace(covariance=empty, inverse_information=empty, information=empty)

        def of_some(datasets: Ints) -> percentiles.Limits:
            some, estimates = sample if len(datasets) == len(self) else sample[datasets], take(self._plain, datasets)
            found = bootstrap.refits(some, estimates, refit, replicates, kind == "parametric", rng)
            return percentiles.limits(outputs, datasets, estimates, found, edge[datasets], self.layout, level)

        groups = in_groups(np.arange(len(self)), _REFITTED_VALUES // (replicates * self.layout.size))
        return join(*map(of_some, groups)).announced(replicates)

    def _resampled(self, replicates: int, kind: str | None, cluster: Any) -> tuple[Sample, str]:
        """The sample to draw from, and the kind of bootstrap. A clustered sandwich brings its clusters."""
        bootstrap.check_replicates(replicates)
        sample, clustered = self.sample, self.clustered if cluster is None else self._with_clusters(cluster)
        kind = kind or ("clusters" if clustered else "rows")
        if kind in ("rows", "parametric") and cluster is None:
            self.require_independent_rows(f"kind={kind!r}")
        elif kind != "clusters" or not clustered:
            raise ValueError(f"kind must be 'rows', 'parametric', or 'clusters' together with cluster=, not {kind!r}")
        return clustered or sample, kind

    def _refit(self, sample: Sample, start: Floats) -> Estimates:
        estimates = fit_from(sample, start, self.estimates.free[0], self.method == "Firth")
        return bias.cox_snell(sample, estimates)[0] if self.method == "Cox-Snell" else estimates

    # Profiles

    def profile(self, null: Values) -> Floats:
        """The objective at the same number of rows of `null` for each dataset, one dataset after another."""
        maximum, datasets = self.at_maximum("a profile"), np.repeat(np.arange(len(self)), len(null.flat) // len(self))
        groups = in_groups(np.arange(len(datasets)), maximum.refits_at_once)
        value, swamped = join(
            *(hypotheses.profile_values(maximum[datasets[at]], null._replace(flat=null.flat[at])) for at in groups)
        )
        warn_of_nan("the profile", {SWAMPED: swamped})
        return value

    def profile_limits(self, names: Sequence[str], level: float) -> dict[str, Floats]:
        """(2, datasets, ...) for each of these parameters."""
        entries = np.zeros(self.layout.size, bool)
        for name, _, span in self.layout:
            entries[span] = name in names and name not in self.layout.tied
        limits = self.layout.unflatten(self.entry_limits(entries, level))
        for name, domain, _ in self.layout:
            if name in names and name in self.layout.tied:
                quantity = Quantity.of(lambda _name=name, **values: values[_name], self.layout, len(self))
                found = self.quantity_limits(quantity, level)
                limits[name] = np.clip(found.reshape(2, len(self), *domain.shape), *domain.limits())
        return {name: limits[name] for name in names}

    def entry_limits(self, entries: Mask, level: float) -> Floats:
        """Profile intervals of flat entries: (2, datasets, entries), and NaN for the others."""
        maximum, edge = self.at_maximum("a profile"), self.at_edge() & entries
        limits, wanted = np.full((2, *edge.shape), np.nan), entries & ~edge
        if wanted.any():
            limits[:, wanted] = profile.parameter_limits(maximum, wanted, level)[0]
        lost = (np.isnan(limits).any(0) & wanted).any(1) & np.isfinite(self.estimates.objective)
        warn_of_nan("an end of a profile interval", {AT_EDGE: edge.any(1), _NO_END: lost})
        return limits

    def quantity_limits(self, quantity: Quantity, level: float) -> Floats:
        """Profile intervals: (2, cases)."""
        maximum, edge = self.at_maximum("a profile"), np.zeros(quantity.count * quantity.size, bool)
        fitted = np.repeat(np.isfinite(self.estimates.objective), quantity.size)
        if (entries := self.at_edge()).any():
            edge = np.isnan(delta_method(quantity, self.layout, self.estimates._replace(no_estimate=entries))[0])
        limits = profile.quantity_limits(maximum, quantity, ~edge, level)
        lost = np.isnan(limits).any(0) & fitted & ~edge
        warn_of_nan("an end of a profile interval", {AT_EDGE: edge & fitted, _NO_END: lost})
        return limits

    def delta_method(self, quantity: Quantity) -> tuple[Floats, Floats]:
        """The value and the standard error of each case."""
        self._require_fits()
        return delta_method(quantity, self.layout, self.estimates)

    # Tests

    def read_null(self, null: Any, role: str, batch: bool, each: int = 1) -> Values:
        """With a row for all datasets, or `each` rows for each."""
        self._require_fits()
        values = read_values(null, self.layout, role, len(self) * each, batch)
        if not values.given.any():
            raise ValueError(f"{role} must give a value for at least one parameter")
        if (held := values.given & ~self.estimates.free[0]).any():
            raise ValueError(f"{self.layout.labels[np.argmax(held)]} was fixed in this fit")
        values.flat[~require_inside(values.flat, values.given, self.layout, role, strictly=False)] = np.nan
        return values

    def test(self, null: Values, method: str) -> tuple[Floats, Floats]:
        """The statistic and its p-value."""
        if method == "wald":
            statistic, reasons = hypotheses.wald(self.estimates, null)
        elif method in ("lr", "score"):
            maximum = self.at_maximum("the likelihood-ratio test" if method == "lr" else "the score test")
            statistic, reasons = (hypotheses.likelihood_ratio if method == "lr" else hypotheses.score)(maximum, null)
            reasons = {AT_EDGE: (self.at_edge() & null.given).any(1), **reasons}
        else:
            raise ValueError(f"method must be 'wald', 'lr' or 'score', not {method!r}")
        # The score's law holds on a bound too, since it does not involve the estimate.
        bounds = np.broadcast_to(hypotheses.bounds_met(self.layout, null) * (method != "score"), len(self))
        if (bounds == 1).any():
            warn(
                "the null is on a bound of a domain, where the chi-squared law does not hold. "
                "The p-value is from an even mixture of it and the law with a degree of freedom less"
            )
        statistic = np.where(np.any([*reasons.values()], 0), np.nan, statistic)
        warn_of_nan("the p-value", {**reasons, hypotheses.SEVERAL_BOUNDS: bounds > 1})
        return statistic, np.where(bounds > 1, np.nan, hypotheses.pvalue(statistic, int(null.given.sum()), bounds == 1))
