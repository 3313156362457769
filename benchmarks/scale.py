"""How fits scale: a grouped dataframe, a memory-mapped batch, and ten times each workload.

    python benchmarks/scale.py [frame] [mapped] [growth] [--size 0.01]

Each case runs in a process of its own, so that its memory is its own. The mapped batch needs 8 GB in the temporary
folder. Memory is the resident set, with the pages of mapped files.
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import polars as pl
import psutil
from workloads import WORKLOADS, Workload

import autolik as al

GB = 1e9


class Cost(NamedTuple):
    seconds: float
    working: float  # bytes at the peak, beyond those at the start and the results
    results: float


def seconds(call: Callable[[], Any], repeats: int = 3) -> float:
    """The least of a few runs, which leaves out compilation."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def cost(fit: Callable[[], al.Fit]) -> Cost:
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        fits = fit()
    finally:
        elapsed = time.perf_counter() - start
        done.set()
        watcher.join()
    results = sum({id(array): array.nbytes for array in jax.tree.leaves(fits._estimates)}.values())
    return Cost(elapsed, max(max(sizes) - sizes[0] - results, 0), results)


def model_of(workload: Workload) -> al.Model:
    params = {
        name: (al.positive if name in workload.positive else al.real)(start.shape[1:])
        for name, start in workload.start.items()
    }
    return al.Model(workload.logpdf, params)


def alone(function: Callable[..., Any], *args: Any) -> Any:
    quiet = ("ignore", al.FitWarning)  # tiny groups have no maximum
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, warnings.simplefilter, quiet) as pool:
        return pool.submit(function, *args).result()


def frame(size: float) -> None:
    print("Shuffled rows in uneven groups. The ratio is by= / (sort + arrays), and its target is 2 or less.")
    print(f"{'frame':8}{'key':8}{'rows':>12}{'groups':>9}{'sort s':>9}{'arrays s':>10}{'by= s':>9}{'ratio':>7}")
    for library in ("pandas", "polars"):
        for key in ("integer", "text"):
            print(alone(grouped, library, key, int(1e7 * size), int(1e5 * size)))


def grouped(library: str, key: str, rows: int, groups: int) -> str:
    rng = np.random.default_rng(0)
    shares = rng.lognormal(size=groups)
    lengths = 10 + rng.multinomial(rows - 10 * groups, shares / shares.sum())
    codes, x = np.repeat(np.arange(groups), lengths), rng.gamma(3, size=rows)
    arrays, order = np.split(x, np.cumsum(lengths)[:-1]), rng.permutation(rows)
    labels = np.arange(groups) if key == "integer" else np.array([f"g{i:07}" for i in range(groups)])
    table = {"pandas": pd.DataFrame, "polars": pl.DataFrame}[library]({"key": labels[codes[order]], "x": x[order]})
    model = model_of(WORKLOADS["gamma"](1))
    sort = seconds(lambda: table.sort_values("key") if library == "pandas" else table.sort("key"))
    plain, by = seconds(lambda: model.fit_many(arrays)), seconds(lambda: model.fit_many(table, by="key"))
    return f"{library:8}{key:8}{rows:12,}{groups:9,}{sort:9.2f}{plain:10.2f}{by:9.2f}{by / (sort + plain):7.2f}"


def mapped(size: float) -> None:
    print("A memory-mapped batch. The target is under 2 GB of working memory for 8 GB of data.")
    part = WORKLOADS["gamma"](5000).data["x"]
    copies = max(1, round(8 * GB * size / part.nbytes))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "batch"
        with path.open("wb") as file:
            for _ in range(copies):
                part.tofile(file)
        found = alone(streamed, path, part.shape[1])
    print(
        f"{copies * len(part):,} datasets, {copies * part.nbytes / GB:.2f} GB: {found.seconds:.1f} s with compilation, "
        f"{found.results / GB:.2f} GB of results, {found.working / GB:.2f} GB of working memory"
    )


def streamed(path: Path, rows: int) -> Cost:
    model = model_of(WORKLOADS["gamma"](1))
    return cost(lambda: model.fit_many(np.memmap(path, float, "r").reshape(-1, rows)))


def growth(size: float) -> None:
    print("Each workload at multiples of its size. Growth is linear if the figures for each unit do not rise.")
    print(f"{'workload':10}{'times':>6}{'s':>9}{'s/unit':>9}{'MB':>9}{'MB/unit':>9}")
    for name in WORKLOADS:
        for times in (1, 3, 10):
            elapsed, memory = alone(grown, name, times * size)
            print(
                f"{name:10}{times:6}{elapsed:9.3f}{elapsed / times:9.3f}{memory / 1e6:9.0f}{memory / 1e6 / times:9.0f}"
            )


def grown(name: str, times: float) -> tuple[float, float]:
    """The time once compiled, and the memory beyond the data on a first run, which includes the compiler's."""
    make = WORKLOADS[name]
    workload = make(max(1, round(make.__defaults__[0] * times)))  # the first argument is the size
    model = model_of(workload)

    def fit() -> al.Fit:
        return model.fit_many(workload.data, shared=workload.shared, start=workload.start)

    first = cost(fit)
    return seconds(fit, 2), first.working + first.results


def main() -> None:
    parts = {part.__name__: part for part in (frame, mapped, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; all by default")
    parser.add_argument("--size", type=float, default=1.0, help="a factor on every size, for a quick look")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    for name in options.parts or parts:
        parts[name](options.size)
        print()


if __name__ == "__main__":
    main()
