"""Fits every workload with no start and with its own: python benchmarks/no_start.py [--scale 0.1] [name ...]"""

import argparse
import inspect
import warnings

import numpy as np
from harness import figure, machine, table, typical
from styles import STYLES
from workloads import WORKLOADS

import autolik as al

SAME = 1e-4  # a difference in log-likelihood


def scaled(make, scale):
    """The workload with a share of its datasets, or of its rows if it has one dataset."""
    size = next(iter(inspect.signature(make).parameters.values())).default
    return make(max(round(size * scale), 1))


def compare(work, repeats):
    domains = {
        name: (al.positive if name in work.positive else al.real)(start.shape[1:]) for name, start in work.start.items()
    }
    model = al.Model(work.logpdf, domains)
    calls = [
        lambda start=start: model.fit_many(work.data, shared=work.shared, start=start) for start in (None, work.start)
    ]
    blind, told = (call() for call in calls)
    # Where the workload's own start finds no maximum, any answer that is no lower counts.
    missed = (blind.loglik < told.loglik - SAME) | (told.converged & ~blind.converged & ~(blind.loglik > told.loglik))
    times = [typical(call, repeats) for call in calls]
    return f"{work.datasets:,}", f"{np.mean(~missed):.2%}", figure(times[0]), figure(times[0] / times[1])


if __name__ == "__main__":
    makers = WORKLOADS | STYLES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(makers))
    parser.add_argument("--scale", type=float, default=1, help="the share of each workload to fit")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", al.FitWarning)
    print(machine(), end="\n\n")
    print(table(["Workload", "Datasets", "Reach the maximum", "Seconds", "Times as long as with a start"], []))
    for name in options.names or makers:
        print("|", " | ".join([name, *compare(scaled(makers[name], options.scale), options.repeats)]), "|", flush=True)
