"""Does a GEV fit? One record of sea levels, and then 200 rain gauges in one call.

The gauges are simulated. At the last 20, one year in five has a storm of another kind, which no single GEV describes.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import autolik as al

gev = al.models.gev()
levels = pd.read_csv(Path(__file__).parent / "data" / "port_pirie.csv").iloc[:, -1]
print("Annual maximum sea levels at Port Pirie\n", gev.fit(levels).goodness_of_fit(seed=0), sep="\n")

rng = np.random.default_rng(0)
rain, mixed = (
    gev.simulate({"loc": 40, "scale": 8, "shape": 0.1}, n=len(levels), datasets=200, seed=rng),
    slice(180, None),
)
rain[mixed] = np.where(rng.uniform(size=rain[mixed].shape) < 0.2, rng.normal(110, 5, rain[mixed].shape), rain[mixed])
rejected = gev.fit_many(rain).goodness_of_fit(replicates=199, seed=rng).pvalue <= 0.05
print(
    f"\nRejected at 5%: {rejected[:180].mean():.0%} of the true GEVs, and {rejected[mixed].mean():.0%} of the mixtures"
)
