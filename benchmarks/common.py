"""Timing and simulated inputs for the benchmarks."""

from statistics import median
from time import perf_counter

from rlpipe import family_study
from rlpipe.config import load_config
from rlpipe.engine import Backend
from rlpipe.pipeline.study import Study


def seconds(call, repeats=7):
    """The median, after one call to warm up."""
    call()
    times = []
    for _ in range(repeats):
        began = perf_counter()
        call()
        times.append(perf_counter() - began)
    return median(times)


def simulated_study(family, n_subjects, n_trials, changes=()):
    sizes = [f"task.n_subjects={n_subjects}", f"task.n_trials={n_trials}", *changes]
    return Study(load_config(family_study(family), sizes), Backend())


def show(header, rows):
    """As Markdown, ready for the docs."""
    print("", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), "", sep="\n", flush=True)
