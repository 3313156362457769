"""How well can a microscope locate one molecule? Fits to images of a spot, beside the Cramér-Rao bound.

The images are simulated.
"""

import matplotlib.pyplot as plt
import numpy as np

import autolik as al

PIXELS, NANOMETRES, IMAGES = 9, 100, 1000  # along one side; in one pixel; at each brightness
row, col = NANOMETRES * np.indices((PIXELS, PIXELS)).reshape(2, -1)
pixels = {"col": col, "row": row}
photons = np.array([150, 400, 1000, 3000, 10_000])  # from the molecule
spot = {"x0": 420.0, "y0": 370.0, "width": 130.0, "background": 3.0}
heights = photons / (2 * np.pi * (spot["width"] / NANOMETRES) ** 2)

model = al.models.gaussian_spot()
bound = np.sqrt(model.crlb(spot | {"height": heights}, data=pixels)["x0"])  # this needs no images
images = model.simulate(spot | {"height": np.repeat(heights, IMAGES)}, data=pixels, seed=0)["photons"]
fits = model.fit_many({"photons": images}, shared=pixels)

errors = fits.params["x0"].reshape(-1, IMAGES) - spot["x0"]
precision = np.sqrt((errors**2).mean(1))
reported = np.median(fits.se["x0"].reshape(-1, IMAGES), 1)
ideal = spot["width"] / np.sqrt(photons)  # with no background, and no pixels
print(f"{fits.converged.sum():,} of {len(fits):,} simulated images converged. Errors in x0, in nm:\n")
print(f"{'photons':>8}{'actual':>9}{'reported':>10}{'bound':>8}{'width / √photons':>18}")
for i, count in enumerate(photons):
    print(f"{count:>8,}{precision[i]:>9.2f}{reported[i]:>10.2f}{bound[i]:>8.2f}{ideal[i]:>18.2f}")

figure, (picture, curve) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
figure.colorbar(
    picture.pcolormesh(*(a.reshape(PIXELS, -1) for a in (col, row, images[0])), cmap="grey"), label="photons"
)
picture.plot(spot["x0"], spot["y0"], "C0o", label="truth")
picture.plot(fits[0].params["x0"], fits[0].params["y0"], "C3+", markersize=12, label="estimate")
picture.set(title=f"A simulated spot of {photons[0]} photons", xlabel="nm", ylabel="nm", aspect="equal")
picture.legend()
curve.loglog(photons, precision, "o", label="maximum likelihood")
curve.loglog(photons, bound, zorder=1, label="Cramér-Rao bound")
curve.loglog(photons, ideal, ":", color="grey", label="width / √photons")
curve.set(title="Precision", xlabel="photons", ylabel="root mean squared error in x0 (nm)")
curve.legend()
figure.savefig("spot_localisation.png")
