"""Times autolik beside its peers on the current device, checks that the answers agree, and writes a table.

python benchmarks/speed.py [workload ...] [--styles | --unseen] [--scale 50] [--no-loops] [--out FOLDER]
"""

import argparse
import inspect
import time
import warnings
from importlib.util import find_spec
from pathlib import Path

import jax_fitters
import numpy as np
from harness import figure, machine, table
from loop_fitters import LOOPS
from styles import STYLES
from unseen import UNSEEN
from workloads import WORKLOADS

PEERS = {"vmap Newton": jax_fitters.newton} | (
    {"Optimistix": jax_fitters.optimistix} if find_spec("optimistix") else {}
)
LOOP_SECONDS = 2
PAUSE = 0.3  # XLA frees its working memory after a call has returned, which would hold up the next fitter


def in_jax(works):
    """Each fitter's rate, first-call time and last answers. They take turns, so that noise hits all alike."""
    fitters = {label: make(works[0]) for label, make in ({"autolik": jax_fitters.autolik} | PEERS).items()}
    times, answers = {label: [] for label in fitters}, {}
    for work in works:
        for label, fit in fitters.items():
            time.sleep(PAUSE)
            began = time.perf_counter()
            answers[label] = fit(work)
            times[label].append(time.perf_counter() - began)
    return {
        label: (works[0].datasets / np.median(spent[1:]), spent[0], answers[label]) for label, spent in times.items()
    }


def in_a_loop(fit, work):
    """The rate and the answers on as many datasets as fit into a few seconds."""

    def fit_one(i):
        start = {name: values[i] for name, values in work.start.items()}
        return fit({name: values[i] for name, values in work.data.items()} | work.shared, start, work.positive)

    fit_one(0)
    began, answers = time.perf_counter(), []
    while len(answers) < work.datasets and time.perf_counter() - began < LOOP_SECONDS:
        answers.append(fit_one(len(answers)))
    return len(answers) / (time.perf_counter() - began), None, np.array(answers)


def measure(name, make, scale, loops):
    size = inspect.signature(make).parameters.get("datasets")
    works = [make(seed=seed, **({"datasets": int(size.default * scale)} if size else {})) for seed in range(4)]
    found = in_jax(works)
    found |= {label: in_a_loop(fits[name], works[-1]) for label, fits in loops.items() if name in fits}
    ours, as_good = found["autolik"][2], np.ones(works[0].datasets, bool)
    for _, _, answers in found.values():
        as_good[: len(answers)] &= ours[: len(answers)] >= np.nan_to_num(answers, nan=-np.inf) - 1e-5
    return found, as_good.mean()


def chart(results, path):
    import matplotlib.pyplot as plt

    labels = list(dict.fromkeys(label for found, _ in results.values() for label in found))
    picture, axes = plt.subplots(figsize=(8, 1.2 + 0.5 * len(results)), layout="constrained")
    for label, marker in zip(labels, "osD^v<>", strict=False):
        rates = [found[label][0] / found["autolik"][0] if label in found else np.nan for found, _ in results.values()]
        axes.plot(rates, list(results), marker, label=label, markersize=8)
    axes.set(xscale="log", xlabel="fits per second, relative to autolik")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    picture.legend(loc="outside right upper")
    picture.savefig(path, dpi=110)


def report(results, labels):
    ratios = {name: found["autolik"][0] / max(found[peer][0] for peer in PEERS) for name, (found, _) in results.items()}
    rates = [
        [name, *(figure(found.get(label, [None])[0]) for label in labels), f"{ratios[name]:.1f}x", f"{as_good:.2%}"]
        for name, (found, as_good) in results.items()
    ]
    first = [[label, *(f"{found[label][1]:.1f}" for found, _ in results.values())] for label in ("autolik", *PEERS)]
    others = ["iminuit", "numba", "scipy", "statsmodels", "scikit-learn"]
    return "\n\n".join([
        machine("optimistix", *(others if LOOPS.keys() & labels else [])),
        table(["fits per second", *labels, "over the faster JAX peer", "answers as good"], rates),
        f"Geometric mean: {np.exp(np.mean(np.log(list(ratios.values())))):.1f}x.",
        table(["first call, seconds", *results], first),
    ])  # fmt: skip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload")
    parser.add_argument("--styles", dest="table", action="store_const", const=STYLES, help="40 others, tuned on")
    parser.add_argument("--unseen", dest="table", action="store_const", const=UNSEEN, help="ten that were not")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of datasets, to fill a GPU")
    parser.add_argument("--no-loops", action="store_true", help="leave out the peers that are not JAX")
    parser.add_argument("--out", type=Path, help="a folder for speed.md and speed.png")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    loops = {} if options.no_loops or options.table else LOOPS
    results = {}
    for name in options.names or options.table or WORKLOADS:
        results[name] = found, as_good = measure(name, (WORKLOADS | STYLES | UNSEEN)[name], options.scale, loops)
        print(name, {label: figure(rate) for label, (rate, *_) in found.items()}, f"as good {as_good:.2%}", flush=True)
    text = report(results, ["autolik", *PEERS, *loops])
    print(f"\n{text}")
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / "speed.md").write_text(text + "\n")
        if find_spec("matplotlib"):
            chart(results, options.out / "speed.png")
    if poor := [name for name, (_, as_good) in results.items() if as_good < 0.995]:
        raise SystemExit(f"autolik's answers are worse than a peer's in {', '.join(poor)}")
