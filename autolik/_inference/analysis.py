"""Estimates together with what they came from, and which further inference that allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import numpy as np

from autolik._arrays import take
from autolik._inference import bias, bootstrap, covariance, hypotheses, profile
from autolik._inference.estimates import Estimates
from autolik._inference.fitting import fit_from
from autolik._inference.quantity import Quantity, delta_variance
from autolik._inference.sample import Sample
from autolik._inference.warning import refuse_or_warn, warn
from autolik._parameters.layout import Layout
from autolik._parameters.values import Values, read_values, require_inside
from autolik._search.outcome import Status
from autolik._types import Floats, Ints, Mask

Method = Literal["maximum likelihood", "Firth", "Cox-Snell"]


@dataclass(frozen=True)
class Analysis:
    estimates: Estimates
    layout: Layout
    weighted: bool
    method: Method = "maximum likelihood"
    covariance_kind: str = "observed"
    penalised: bool = False
    source: Sample | None = None
    fingerprint: bytes = b""
    # The observed information and its inverse, while the estimates hold the expected ones.
    observed: Estimates | None = None

    @classmethod
    def of(cls, sample: Sample, estimates: Estimates, firth: bool) -> "Analysis":
        kind, penalised = "sandwich" if sample.weighted else "observed", sample.specification.log_prior is not None
        method: Method = "Firth" if firth else "maximum likelihood"
        return cls(
            estimates, sample.layout, sample.weighted, method, kind, penalised, sample, sample.batch.fingerprint()
        )

    def __len__(self) -> int:
        return len(self.estimates.status)

    def __getitem__(self, datasets: Ints) -> "Analysis":
        estimates, observed = take((self.estimates, self.observed), datasets)
        return replace(self, estimates=estimates, observed=observed, source=self.source and self.source[datasets])

    def __getstate__(self) -> dict[str, Any]:
        """A pickle keeps every number, but not the model or the data."""
        return vars(self) | {"source": None}

    @property
    def sample(self) -> Sample:
        self._require_fits()
        if self.source is None:
            raise ValueError("this needs the model and the data, which a pickled, bootstrap or lazy fit does not keep")
        if self.source.batch.fingerprint() != self.fingerprint:
            raise ValueError("the arrays that were fitted have since been changed: fit a copy if you reuse them")
        return self.source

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

    def at_maximum(self, feature: str) -> tuple[Sample, Estimates]:
        """For what compares values of the likelihood with its maximum."""
        if self.weighted:
            raise ValueError(f"{feature} does not hold with sampling weights: use Wald's method or the bootstrap")
        if self.method != "maximum likelihood":
            raise ValueError(
                f"{feature} needs the maximum, not {self.method} estimates: use Wald's method or the bootstrap"
            )
        return self.sample, self.observed or self.estimates

    def with_covariance(self, kind: str, cluster: Any, alone: bool) -> "Analysis":
        if cluster is not None and kind != "sandwich":
            raise ValueError("cluster= goes with the 'sandwich' covariance")
        plain = self.observed or self.estimates
        plain = plain._replace(covariance=plain.inverse_information)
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
                found = covariance.sandwich(self.sample, plain, cluster)
            case _:
                raise ValueError(f"kind must be 'observed', 'expected', 'opg' or 'sandwich', not {kind!r}")
        name = kind if cluster is None else "clustered"
        return replace(self, estimates=found, covariance_kind=name, observed=plain if kind == "expected" else None)

    def bias_corrected(self, alone: bool) -> "Analysis":
        if self.method != "maximum likelihood":
            raise ValueError(f"{self.method} estimates have no first-order bias left to correct")
        estimates, objections = bias.cox_snell(self.sample, self.estimates)
        refuse_or_warn(objections, "there is no bias correction", alone)
        observed = self.observed and self.observed._replace(
            **{name: getattr(estimates, name) for name in bias.CORRECTED}
        )
        return replace(self, estimates=estimates, observed=observed, method="Cox-Snell")

    def bootstrap(
        self, replicates: int = 2000, kind: str | None = None, cluster: Any = None, seed: Any = None
    ) -> "Analysis":
        def again(sample: Sample, start: Floats) -> Estimates:
            estimates = fit_from(sample, start, self.estimates.free[0], self.method == "Firth")
            return bias.cox_snell(sample, estimates)[0] if self.method == "Cox-Snell" else estimates

        kind = kind or ("rows" if cluster is None else "clusters")
        found = bootstrap.refits(self.sample, self.estimates, again, replicates, kind, cluster, seed)
        name = "sandwich" if self.weighted else "observed"
        return replace(self, estimates=found, source=None, observed=None, covariance_kind=name)

    def bootstrap_limits(self, function: Callable[[Floats, Ints], Any], level: float, **options: Any) -> Any:
        """Percentiles of each array in `function(flat values, their datasets)`: (2, datasets, ...)."""
        refits = self.bootstrap(**options).estimates
        datasets = np.repeat(np.arange(len(self)), len(refits.status) // len(self))
        # A refit that runs away is not missing: it lies beyond all the others, on that side.
        runaway = refits.no_estimate & ((refits.status == Status.NO_MAXIMUM) & ~refits.unbounded)[:, None]
        far = np.where(refits.last > self.estimates.last[datasets], self.layout.bounds.high, self.layout.bounds.low)
        far[self.estimates.no_estimate[datasets]] = np.nan  # with no estimate to compare, the side is unknown
        values = function(np.where(runaway, far, refits.shown), datasets)
        if missing := np.isnan(refits.shown[~runaway.any(1)]).any(1).sum():
            warn(f"{missing:,} of {len(datasets):,} bootstrap refits failed and are left out. Over a tenth gives NaN")
        return jax.tree.map(
            lambda part: bootstrap.percentiles(part.reshape(len(self), -1, *part.shape[1:]), level), values
        )

    def profile_limits(self, names: Sequence[str], level: float) -> dict[str, Floats]:
        """(2, datasets, ...) for each of these parameters."""
        sample, estimates = self.at_maximum("a profile")
        spans = {name: span for name, _, span in self.layout if name in names and name not in self.layout.tied}
        flat = np.full((2, *estimates.estimate.shape), np.nan)
        if spans:
            entries = np.r_[tuple(spans.values())]
            flat[..., entries] = profile.parameter_limits(sample, estimates, entries, level)[0]
        limits = self.layout.unflatten(flat)
        for name, domain, _ in self.layout:
            if name in names and name in self.layout.tied:
                quantity = Quantity.of(lambda _name=name, **values: values[_name], self.layout, len(self))
                found = profile.quantity_limits(sample, estimates, quantity, level)
                limits[name] = np.clip(found.reshape(2, len(self), *domain.shape), *domain.limits())
        return {name: limits[name] for name in names}

    def delta_method(self, quantity: Quantity) -> tuple[Floats, Floats]:
        """The value and the standard error of each case."""
        self._require_fits()
        estimates = take(self.estimates, quantity.datasets)
        value, gradient = quantity.evaluate(estimates.estimate)

        def depends_on(entries: Mask) -> Mask:
            """A slope of zero does not show that an entry has no bearing, so try another value too."""
            other = np.where(entries, self.layout.centre * 0.9 + 0.01, estimates.estimate)
            changed = quantity.evaluate(other)[0] != value if entries.any() else False
            return (entries & (gradient != 0)).any(1) | (entries.any(1) & changed) | entries.all(1)

        lost, unknown = depends_on(estimates.no_estimate), depends_on(estimates.no_error)
        variance = delta_variance(gradient, np.nan_to_num(estimates.covariance))
        return np.where(lost, np.nan, value), np.sqrt(np.where(unknown, np.nan, variance))

    def read_null(self, null: Any, role: str, batch: bool) -> Values:
        self._require_fits()
        values = read_values(null, self.layout, role, len(self), batch)
        if not values.given.any():
            raise ValueError(f"{role} must give a value for at least one parameter")
        if (held := values.given & ~self.estimates.free[0]).any():
            raise ValueError(f"{self.layout.labels[np.argmax(held)]} was fixed in this fit")
        values.flat[~require_inside(values.flat, values.given, self.layout, role, strictly=False)] = np.nan
        return values

    def test(self, null: Values, method: str) -> Floats:
        if method not in ("wald", "lr", "score"):
            raise ValueError(f"method must be 'wald', 'lr' or 'score', not {method!r}")
        bounds = self.layout.bounds
        if (on_bound := (null.given & ((null.flat == bounds.low) | (null.flat == bounds.high))).any(0)).any():
            label = self.layout.labels[np.argmax(on_bound)]
            warn(f"the null puts {label} on a bound of its domain, where the chi-squared law does not hold")
        if method == "wald":
            return hypotheses.wald(self.estimates, null)
        if method == "lr":
            return hypotheses.likelihood_ratio(*self.at_maximum("the likelihood-ratio test"), null)
        return hypotheses.score(*self.at_maximum("the score test"), null)
