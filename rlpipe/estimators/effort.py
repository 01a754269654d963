"""A rough forecast of a fit's cost, by which batches are sized and a device is chosen."""

from typing import NamedTuple

from rlpipe.config import Fit
from rlpipe.engine import LANES
from rlpipe.estimators.bayes.fit import MIN_DRAWS, WARMUP
from rlpipe.estimators.hierarchical.fit import choose_integration
from rlpipe.estimators.hierarchical.nodes import ladder
from rlpipe.model import Model
from rlpipe.numerics.multistart import default_starts

Job = tuple[Model, Fit, int]
"""A model, how it is fitted, and to how many data sets."""

KERNEL_SECONDS = 1e-9  # on one core, for each trial, lane and free parameter
GPU_TRIAL_SECONDS = 1e-7  # a GPU's thread is slow, and a subject's trials come one after another
GPU_CALL_SECONDS = 1e-3  # what an evaluation's many small operations cost more on a GPU
USUAL_CAPACITY = 4  # a GPU's batch, in the CPU's
MOST_THREADS = 4  # the speed-up that Python's share of a fit allows
BATCH_SECONDS = 5  # a longer batch gains nothing, and more would be lost with it


class Effort(NamedTuple):
    calls: float
    """Of the kernel, by one batch."""
    lanes: float
    """For each subject in each call."""
    lane_seconds: float
    """What the estimator's own arithmetic adds for each subject and lane."""


def batch_size(model: Model, settings: Fit) -> int:
    """How many simulated data sets to fit in one batch."""
    if not _batches(settings):
        return 1
    kernel, rest = _seconds(model, settings)
    if model.backend.device == "cuda" or not kernel:
        return model.sets_at_once
    return max(1, min(model.sets_at_once, int(BATCH_SECONDS / (kernel + rest))))


def seconds_saved_by_gpu(model: Model, settings: Fit, n_sets: int) -> float:
    """Once it has started. Negative if the CPU is faster."""
    (kernel, rest), threads = _seconds(model, settings), min(model.backend.threads, MOST_THREADS)
    on_cpu = n_sets * (kernel / threads + rest / min(threads, n_sets))
    n_batches = -(-n_sets // model.sets_at_once // USUAL_CAPACITY) if _batches(settings) else n_sets
    trials = len(model.rows) / len(model.subjects) * len(model.spec.free)
    return on_cpu - n_batches * _effort(model, settings).calls * (GPU_CALL_SECONDS + trials * GPU_TRIAL_SECONDS)


def _batches(settings: Fit) -> bool:
    """The others gain nothing from a batch, and each of their data sets is worth saving."""
    return settings.method != "bayes" and settings.intervals != "bootstrap"


def _seconds(model: Model, settings: Fit) -> tuple[float, float]:
    """For one data set on one core: in the kernel, and outside it."""
    calls, lanes, lane_seconds = _effort(model, settings)
    kernel = len(model.rows) * len(model.spec.free) * KERNEL_SECONDS
    return calls * lanes * kernel, calls * lanes * len(model.subjects) * lane_seconds


def _effort(model: Model, settings: Fit) -> Effort:
    predictors = model.predictors
    match settings.method:
        case "hierarchical":
            integration, n_effects = choose_integration(model, settings), len(predictors.effects)
            nodes = LANES + 4 * n_effects if integration == "laplace" else ladder(integration, n_effects)[0].size
            n_coordinates = len(predictors.terms) + len(predictors.components) + len(predictors.shared)
            repeats = {"wald": 1, "auto": 2, "profile": 3, "bootstrap": settings.n_boot}[settings.intervals]
            return Effort(40, nodes * repeats * (12 + 3 * n_coordinates) / 40, 3e-8)
        case "mle" | "map":
            return Effort(150, (settings.starts or default_starts(len(predictors.terms))) / 5, 3e-7)
        case "em":
            return Effort(150, LANES, 2e-7)
        case "bayes":
            return Effort(10 * ((settings.warmup or WARMUP) + (settings.draws or MIN_DRAWS)), settings.chains, 6e-7)
    return Effort(0, 0, 0)  # abc and rnn need no likelihood
