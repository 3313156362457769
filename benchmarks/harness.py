"""Timing and tables, for all the benchmarks."""

import os
import platform
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import jax
import numpy as np


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def typical(function, repeats=3):
    """The median time of a call, after one that compiles."""
    function()
    return float(np.median([seconds(function) for _ in range(repeats)]))


def figure(value):
    """Three digits, with no exponent."""
    return "" if value is None else f"{float(f'{value:.3g}'):,.10g}"


def table(header, rows):
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def machine(*packages):
    cpuinfo, device = Path("/proc/cpuinfo"), jax.devices()[0]
    models = [line for line in cpuinfo.read_text().splitlines() if "model name" in line] if cpuinfo.exists() else []
    processor = models[0].partition(":")[2].strip() if models else platform.processor()
    found = [f"Python {platform.python_version()}"]
    for name in ("jax", "numpy", *packages):
        try:
            found.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            found.append(f"no {name}")
    card = "" if device.platform == "cpu" else f"{device.device_kind}; "
    return f"{card}{processor}, {os.cpu_count()} cores. {', '.join(found)}."
