"""A rough forecast of a fit's cost, by which batches are sized and a device is chosen."""

from rlpipe.config import Fit
from rlpipe.estimators.methods import ESTIMATORS
from rlpipe.model import Model

Job = tuple[Model, Fit, int]
"""A model, how it is fitted, and to how many data sets."""

KERNEL_SECONDS = 1e-9  # on one core, for each trial, lane and free parameter
GPU_TRIAL_SECONDS = 1e-7  # a GPU's thread is slow, and a subject's trials come one after another
GPU_CALL_SECONDS = 1e-3  # what an evaluation's many small operations cost more on a GPU
USUAL_CAPACITY = 4  # a GPU's batch, in the CPU's
MOST_THREADS = 4  # the speed-up that Python's share of a fit allows
BATCH_SECONDS = 5  # a longer batch gains nothing, and more would be lost with it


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
    trials = len(model.layout.rows) / len(model.subjects) * len(model.spec.free)
    calls = ESTIMATORS[settings.method].effort(model, settings).calls
    return on_cpu - n_batches * calls * (GPU_CALL_SECONDS + trials * GPU_TRIAL_SECONDS)


def _batches(settings: Fit) -> bool:
    """A bootstrap is a batch already, and each of its data sets is worth saving."""
    return ESTIMATORS[settings.method].batches and settings.intervals != "bootstrap"


def _seconds(model: Model, settings: Fit) -> tuple[float, float]:
    """For one data set on one core: in the kernel, and outside it."""
    calls, lanes, lane_seconds = ESTIMATORS[settings.method].effort(model, settings)
    kernel = len(model.layout.rows) * len(model.spec.free) * KERNEL_SECONDS
    return calls * lanes * kernel, calls * lanes * len(model.subjects) * lane_seconds
