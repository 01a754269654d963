"""Run chunks of replicates on this machine's threads, or on a Dask cluster. Each yields them as they finish."""

import hashlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import polars as pl
import torch

import rlpipe
from rlpipe.engine import Backend
from rlpipe.errors import InputError
from rlpipe.pipeline.replicates.chunks import Chunk
from rlpipe.studies.recovery import Case

Finished = Iterator[tuple[Chunk, pl.DataFrame]]
CONNECT_SECONDS = 10
GPU_FEEDERS = 4  # threads that simulate payoffs and launch work; more would only wait for each other


def n_workers(backend: Backend) -> int:
    return backend.threads if backend.device == "cpu" else min(backend.threads, GPU_FEEDERS)


def on_threads(cases: Sequence[Case], chunks: Sequence[Chunk], threads: int) -> Finished:
    def run(index: int) -> tuple[Chunk, pl.DataFrame]:
        # The last chunks share their kernels' work with the threads that fall idle.
        chunk, last = chunks[index], index >= len(chunks) - threads
        return chunk, cases[chunk.case].run(chunk.replicates, threads if last else 1)

    waiting = iter(range(len(chunks)))
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    running: set[Future[tuple[Chunk, pl.DataFrame]]] = set()
    try:
        while running := running | {pool.submit(run, k) for k in islice(waiting, 2 * threads - len(running))}:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)
    finally:
        pool.shutdown(cancel_futures=True)


def on_cluster(cases: Sequence[Case], chunks: Sequence[Chunk], address: str) -> Finished:
    """Workers need rlpipe and nothing else: the trials and the user's own code travel with each case."""
    if not find_spec("distributed"):
        raise InputError("--scheduler needs the package distributed. Install rlpipe with its `cluster` extra.")
    import cloudpickle  # type: ignore[import-untyped]
    from distributed import Client, KilledWorker, as_completed

    for name, module in list(sys.modules.items()):
        if name.startswith("_rlpipe_own_"):
            cloudpickle.register_pickle_by_value(module)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: cannot reach {address}: {error}. Give one such as tcp://host:8786.") from None
    with client:
        # A task, and not scattered data, so that the scheduler can make it again when a worker is lost.
        packed = {k: client.submit(bytes, cloudpickle.dumps(cases[k])) for k in {chunk.case for chunk in chunks}}
        finishing = as_completed(
            [client.submit(_run_packed, packed[chunk.case], chunk, code_digest(), pure=False) for chunk in chunks],
            loop=client.loop,
        )
        try:
            yield from (future.result() for future in finishing)
        except KilledWorker:
            message = "one chunk stopped several workers in turn. Give them more memory, or lower --chunk-size."
            raise OSError(message) from None


@cache
def code_digest() -> str:
    """Of the code that a replicate's numbers come from. A version number would miss changes between releases."""
    root, digest = Path(rlpipe.__file__).parent, hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        if not name.startswith(("cli/", "reporting/")):
            digest.update((root / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def _run_packed(packed: bytes, chunk: Chunk, digest: str) -> tuple[Chunk, pl.DataFrame]:
    if digest != code_digest():
        raise InputError("--scheduler: a worker has another version of rlpipe. Install this one on all of them.")
    torch.set_num_threads(1)
    return chunk, _unpacked(packed).run(chunk.replicates)


@lru_cache(maxsize=8)
def _unpacked(packed: bytes) -> Case:
    """Once for each worker, which then compiles each kernel once."""
    case: Case = pickle.loads(packed)
    return case
