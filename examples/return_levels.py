"""A map of the 100-year daily rainfall, with profile-likelihood intervals: one GEV for each cell of a grid.

The island and its rainfall are simulated.
"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import autolik as al


def return_level(loc, scale, shape, years):
    u = -jnp.log(-jnp.log1p(-1 / years))
    return loc + scale * u * al.special.expm1_ratio(shape * u)  # (exp(shape u) - 1) / shape, smooth through 0


axes = {"lat": np.linspace(50, 55, 30), "lon": np.linspace(-10, -4, 36), "year": np.arange(1951, 2021)}
grid = xr.Dataset(coords=axes)
east, north = (grid.lon + 7) / 3, (grid.lat - 52.5) / 2.5
land = np.hypot(north, east) < 0.85 + 0.12 * np.sin(5 * np.arctan2(north, east))
loc = 35 + 40 * np.exp(-((north - 0.1) ** 2 + (east + 0.35) ** 2) / 0.2)  # mountains in the west
scale, shape = loc / 4, 0.1
gumbel = xr.DataArray(np.random.default_rng(0).gumbel(size=[len(axis) for axis in axes.values()]), axes)
maxima = (loc + scale * np.expm1(shape * gumbel) / shape).where(land)  # in mm, and missing at sea

fits = al.models.gev().fit_many(maxima, dim="year")  # it warns that the sea's cells are "invalid_data"
level = fits.derive(return_level, years=100)
maps = level.to_xarray()
low, high = (maps.value.copy(data=end) for end in level.ci(method="profile"))

truth = loc + scale * np.expm1(-shape * np.log(-np.log(0.99))) / shape
print(f"Simulated annual maxima of {grid.sizes['year']} years, in {int(land.sum())} cells on land\n")
print(fits)
print(f"\n{'95% interval':<14}{'covers':>8}{'too low':>9}{'too high':>10}")
for method, (below, above) in {"Wald": level.ci(), "profile": (low, high)}.items():
    too_low, too_high = (float(misses.where(land).mean()) for misses in (truth > above, truth < below))
    print(f"{method:<14}{1 - too_low - too_high:>8.1%}{too_low:>9.1%}{too_high:>10.1%}")

panels = {"truth": truth.where(land), "estimate": maps.value, "95% low": low, "95% high": high}
stacked = xr.concat(panels.values(), xr.DataArray(list(panels), dims="panel"))
facets = stacked.plot(
    col="panel", col_wrap=2, robust=True, cbar_kwargs={"label": "100-year daily rainfall (mm), simulated"}
)
facets.set_titles("{value}")
plt.savefig("return_levels.png")
