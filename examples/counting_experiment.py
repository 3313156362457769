"""Is there a peak on a falling background? An extended fit, a control region, a constraint, a limit and 1,000 toys.

The events are simulated.
"""

import warnings

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.stats import norm, poisson

import autolik as al

LOW, HIGH, PEAK, WIDTH = 100, 160, 125, 2
CONTROL_SIZE, EFFICIENCY_ERROR = 3, 0.05
TRUTH = {"signal": 60, "efficiency": 0.8, "background": 400, "slope": 0.04}


def masses(mass, signal, efficiency, background, slope):
    falling = slope * jnp.exp(-slope * (mass - LOW)) / -jnp.expm1(-slope * (HIGH - LOW))
    seen = signal * efficiency
    return jnp.log((seen * norm.pdf(mass, PEAK, WIDTH) + background * falling) / (seen + background))


def draw_mass(key, signal, efficiency, background, slope):
    which, share = jax.random.uniform(key, (2,))
    peak, falling = norm.ppf(share, PEAK, WIDTH), LOW - jnp.log1p(share * jnp.expm1(-slope * (HIGH - LOW))) / slope
    return jnp.where(which * (signal * efficiency + background) < background, falling, peak)


# With no `sample`, a response is drawn by quadrature, which takes some seconds to compile.
params = dict.fromkeys(TRUTH, al.positive())
search = al.Model(masses, params, response={"mass": al.interval(LOW, HIGH)}, sample=draw_mass)
control = al.Model(
    lambda count, background: poisson.logpmf(count, CONTROL_SIZE * background),
    {"background": al.positive()},
    response={"count": al.counts()},
    sample=lambda key, background: jax.random.poisson(key, CONTROL_SIZE * background),
)
calibration = al.Model(
    lambda measured, efficiency: norm.logpdf(measured, efficiency, EFFICIENCY_ERROR),
    {"efficiency": al.positive()},
    response={"measured": al.real()},
    sample=lambda key, efficiency: efficiency + EFFICIENCY_ERROR * jax.random.normal(key),
)
search = search.extended(lambda signal, efficiency, background: signal * efficiency + background)
model = al.combine(search=search, control=control, calibration=calibration)

# Each toy has its own number of events, its own control count and its own calibration.
toys = model.simulate(TRUTH, {"control": 1, "calibration": 1}, datasets=1000, seed=0)
data = {part: datasets[0] for part, datasets in toys.items()}
fit = model.fit(data)
print(f"One simulated experiment, with {len(data['search'])} events.\n\n{fit}\n")
with warnings.catch_warnings(action="ignore", category=al.FitWarning):  # that the null is on a bound
    print(f"No signal has a p-value of {fit.test({'signal': 0}, 'lr').pvalue:.1e}.")
print(f"The 95% CLs upper limit is {fit.upper_limit('signal'):.1f} events.\n")

fits = model.fit_many(toys)
pulls = {name: (fits.params[name] - value) / fits.se[name] for name, value in TRUTH.items()}
print(f"Pulls of {len(fits):,} toys, with {fits.n.min() - 2} to {fits.n.max() - 2} events:")
for name, values in pulls.items():
    print(f"{name:>12}  mean {values.mean():5.2f}  spread {values.std():.2f}")

figure, (spectrum, histogram) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
grid, events = np.linspace(LOW, HIGH, 300), fit.params["signal"] * fit.params["efficiency"] + fit.params["background"]
spectrum.hist(data["search"], 30, range=(LOW, HIGH), color="lightgrey")
spectrum.plot(grid, 2 * events * np.exp(masses(grid, **fit.params)))
spectrum.set(xlabel="mass", ylabel="events in a bin")
histogram.hist(pulls["signal"], 30, density=True, color="lightgrey")
histogram.plot(z := np.linspace(-4, 4, 200), norm.pdf(z))
histogram.set(xlabel="pull of the signal")
figure.suptitle("A simulated counting experiment")
figure.savefig("counting_experiment.png")
