"""All the figures for a GPU: the batch workloads at a size that fills it, and 5 by 5 spots by each route.

python benchmarks/accelerator.py [--scale 50]
"""

import argparse
import warnings

import jax
import speed
from harness import figure, table, typical
from jax_fitters import model_of
from workloads import WORKLOADS, spot


def small_spots(count):
    work = spot(count, side=5)
    model = model_of(work)
    with jax.enable_x64(True):
        on_device = jax.block_until_ready(jax.device_put(work.data))

    def rate(data, optimizer):
        return count / typical(
            lambda: model.fit_many(data, shared=work.shared, start=work.start, optimizer=optimizer).cov
        )

    routes = {"from host memory": work.data, "from the device": on_device}
    rows = [[name, *(figure(rate(data, kind)) for kind in ("newton", "float32"))] for name, data in routes.items()]
    return table([f"{count:,} spots of 5 by 5, fits per second", "float64", "float32 steps"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=50, help="multiplies the number of datasets")
    scale = parser.parse_args().scale
    warnings.simplefilter("ignore")
    print(small_spots(int(50_000 * scale)), end="\n\n", flush=True)
    results = {name: speed.measure(name, make, scale, {}) for name, make in WORKLOADS.items() if name != "tall"}
    print(speed.report(results, ["autolik", *speed.PEERS]))
