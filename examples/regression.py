"""A regression whose mean and scale each have a formula: test a factor, check the fit, save it, and predict.

The lung volumes are simulated. They rise and then fall with age, differ between sites, and vary more in smokers.
"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from jax.scipy.stats import norm

import autolik as al


def volume(y, x, z, beta, gamma):
    return norm.logpdf(y, x @ beta, jnp.exp(z @ gamma))


model = al.Model(volume, {"beta": al.real(like="x"), "gamma": al.real(like="z")}, response={"y": al.real()})
columns = {"y": "litres", "x": "~ bs(age, df=5) + C(site)", "z": "~ smoker"}

rng, n = np.random.default_rng(0), 600
people = pd.DataFrame({"age": rng.uniform(10, 80, n), "site": rng.choice(["coast", "hills", "town"], n)})
people["smoker"] = rng.choice(["no", "yes"], n, p=[0.7, 0.3])
mean = 1 + 3.5 * people.age / 25 * np.exp(1 - people.age / 25) - 0.2 * (people.site == "town")
people["litres"] = rng.normal(mean, np.where(people.smoker == "yes", 0.6, 0.35))

fit = model.fit(people, columns=columns)
print(fit, fit.test("C(site)", "lr"), fit.test("smoker"), sep="\n\n")
residuals = people.assign(residual=fit.residuals()).groupby("smoker").residual.agg(["mean", "std"])
print("\nQuantile residuals, which should have a mean of 0 and a spread of 1\n", residuals.round(2), sep="")
fit.save("volumes.fit")

# All that another process needs is the file, the model and its columns.
fit = al.load("volumes.fit", model, columns)
new = pd.DataFrame({"age": [20, 45, 70], "site": "town", "smoker": ["no", "yes", "yes"]})
new["mean"] = fit.predict(new).value
new["low"], new["high"] = fit.prediction_interval(new)
print("\nNew people, with 95% prediction intervals\n", new.round(2), sep="")

al.plot.prediction(fit, "age", people, at={"site": "town", "smoker": "no"})
plt.savefig("regression.png")
