"""Runs a step function over many sequences and many coefficient vectors."""

import logging

from rlpipe.engine.cpu import LANES
from rlpipe.engine.cuda import capacity
from rlpipe.engine.eager import Eager
from rlpipe.engine.fused import Fused
from rlpipe.engine.program import Backend, Engine, Lookup, Program, Sequences
from rlpipe.engine.tracer import Untraceable

__all__ = [
    "LANES",
    "Backend",
    "Eager",
    "Engine",
    "Fused",
    "Lookup",
    "Program",
    "Sequences",
    "Untraceable",
    "capacity",
    "engine_for",
]

log = logging.getLogger(__name__)


def engine_for(program: Program, backend: Backend, *, differentiate: bool) -> Engine:
    """An engine ready for `likelihood` if `differentiate`, and otherwise for `outputs`."""
    if backend.engine == "fused":
        try:
            return Fused(program, backend, differentiate=differentiate)
        except Untraceable as reason:
            log.warning("This model runs on the eager engine, which is far slower: %s.", reason)
    return Eager(program, backend.device)
