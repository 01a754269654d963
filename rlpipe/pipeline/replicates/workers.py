"""Run chunks of replicates on this machine's threads, or on a Dask cluster. Each yields them as they finish."""

import ctypes
import logging
import pickle
import sys
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from functools import lru_cache
from importlib.util import find_spec
from itertools import islice
from queue import Empty, SimpleQueue
from threading import get_ident
from typing import Any

import polars as pl
import torch

from rlpipe.engine import Backend
from rlpipe.errors import InputError
from rlpipe.pipeline.fingerprints import code_digest
from rlpipe.pipeline.replicates.chunks import Chunk
from rlpipe.studies.recovery.case import Case

Finished = Generator[tuple[Chunk, pl.DataFrame], None, None]
CONNECT_SECONDS = 10
WORKER_SECONDS = 60
POLL_SECONDS = 0.5  # on Windows, Ctrl-C does not end a wait
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
RESUME = "The replicates that are done are saved, so repeat the command to go on."
GPU_FEEDERS = 4  # threads that simulate payoffs and launch work; more would only wait for each other

log = logging.getLogger(__name__)


def n_workers(backend: Backend) -> int:
    return backend.threads if backend.device == "cpu" else min(backend.threads, GPU_FEEDERS)


def on_threads(cases: Sequence[Case], chunks: Sequence[Chunk], threads: int) -> Finished:
    busy: set[int] = set()

    def run(index: int) -> tuple[Chunk, pl.DataFrame]:
        # The last chunks share their kernels' work with the threads that fall idle.
        chunk, last = chunks[index], index >= len(chunks) - threads
        try:
            busy.add(get_ident())
            return chunk, cases[chunk.case].run(chunk.replicates, threads if last else 1)
        finally:
            busy.discard(get_ident())

    waiting = iter(range(len(chunks)))
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    running: set[Future[tuple[Chunk, pl.DataFrame]]] = set()
    try:
        while running := running | {pool.submit(run, k) for k in islice(waiting, 2 * threads - len(running))}:
            done, running = wait(running, POLL_SECONDS, FIRST_COMPLETED)
            yield from (future.result() for future in done)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        _interrupt(busy.copy())
        pool.shutdown()


def _interrupt(threads: Iterable[int]) -> None:
    """Ctrl-C reaches only the main thread. This passes it on, whichever estimator or engine the others are in."""
    for thread in threads:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))


def on_cluster(cases: Sequence[Case], chunks: Sequence[Chunk], address: str) -> Finished:
    """Workers need rlpipe and nothing else: the trials and the user's own code travel with each case."""
    if not find_spec("distributed"):
        raise InputError("--scheduler needs the package distributed. Install rlpipe with its `cluster` extra.")
    import cloudpickle  # type: ignore[import-untyped]
    from distributed import Client, KilledWorker
    from distributed.utils import silence_logging_cmgr

    for name, module in list(sys.modules.items()):
        if name.startswith("_rlpipe_own_"):
            cloudpickle.register_pickle_by_value(module)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: cannot reach {address}: {error}. Give one such as tcp://host:8786.") from None
    with silence_logging_cmgr(logging.CRITICAL), client:  # it would log a traceback for what is said plainly below
        try:
            _await_workers(client)
            _check_python(client)
            # A task, and not scattered data, so that the scheduler can make it again when a worker is lost.
            packed = {k: client.submit(bytes, cloudpickle.dumps(cases[k])) for k in {chunk.case for chunk in chunks}}
            futures = [client.submit(_run_packed, packed[c.case], c, _installation(), pure=False) for c in chunks]
            finished: SimpleQueue[Any] = SimpleQueue()
            while futures:  # each is let go, so that the cluster can forget its result once that is saved
                futures.pop().add_done_callback(finished.put)
            yield from (_next_done(finished, client).result() for _ in chunks)
        except KilledWorker:
            message = "one chunk stopped several workers in turn. Give them more memory, or lower --chunk-size."
            raise OSError(message) from None
        except ImportError as error:
            raise InputError(f"--scheduler: a worker failed with {error}. Install rlpipe on all of them.") from None
        except (CancelledError, OSError):
            if client.status == "running":
                raise
            raise OSError(f"the scheduler at {address} was lost. {RESUME}") from None


def _next_done(finished: SimpleQueue[Any], client: Any) -> Any:
    while True:
        try:
            return finished.get(timeout=CONNECT_SECONDS / 5)
        except Empty:
            _await_workers(client)


def _await_workers(client: Any) -> None:
    """Some patience, since a batch system may still be starting them."""
    if not client.nthreads():
        log.warning("The cluster has no workers. Waiting up to %d s for one.", WORKER_SECONDS)
        try:
            client.wait_for_workers(1, WORKER_SECONDS)
        except TimeoutError:
            raise OSError(f"the cluster has no workers. Start some. {RESUME}") from None


def _check_python(client: Any) -> None:
    """Asked of Dask, since another Python may not be able to unpack anything of ours."""
    for worker in client.get_versions()["workers"].values():
        if not (theirs := worker["host"]["python"]).startswith(f"{PYTHON}."):
            raise InputError(f"--scheduler: a worker has Python {theirs}. Start them all with {PYTHON}, as here.")


def _installation() -> str:
    return f"{PYTHON} {code_digest()}"


def _run_packed(packed: bytes, chunk: Chunk, installation: str) -> tuple[Chunk, pl.DataFrame]:
    if installation != _installation():
        raise InputError("--scheduler: a worker has another version of rlpipe or Python. Install these on all of them.")
    torch.set_num_threads(1)
    return chunk, _unpacked(packed).run(chunk.replicates)


@lru_cache(maxsize=8)
def _unpacked(packed: bytes) -> Case:
    """Once for each worker, which then compiles each kernel once."""
    case: Case = pickle.loads(packed)
    return case
