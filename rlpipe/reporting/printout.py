"""What the terminal shows when a stage ends."""

from collections.abc import Iterator

from rlpipe.reporting import comparison, fit, recovery, replay
from rlpipe.reporting.fit import effects
from rlpipe.reporting.questions import answers
from rlpipe.reporting.recovery import confusion, gate, sweep
from rlpipe.reporting.render.blocks import Block, Heading
from rlpipe.reporting.view import views
from rlpipe.results import Results


def _fit(results: Results) -> Iterator[Block]:
    models = views(results)
    for model in models:
        for part in model.parts:
            yield Heading(f"Fit of {part.title}")
            yield from (*fit.summary(part), *effects.summary(part), *effects.subject_remarks(part))
            yield from answers("fit", part)
        yield from fit.parts_left_out(model)
    if len(models) > 1:
        yield Heading("Comparison")
        yield from comparison.summary(results)
        yield comparison.verdict(results).to(comparison.QUESTION)


def _replay(results: Results) -> Iterator[Block]:
    for model in (view for view in views(results) if "replay" in view):
        yield Heading(f"Replay of {model.title}")
        yield from (*replay.summary(model), *answers("simulate", model))


def _recovery(results: Results) -> Iterator[Block]:
    for pair in (pair for model in views(results) for pair in model.pairs):
        yield Heading(f"Recovery of {pair.title}")
        yield from sweep.summary(pair) if pair.swept else recovery.summary(pair)
        if not pair.is_crossed:
            yield from answers("recovery", pair)
    if confusion.was_tried(results):
        yield Heading("Model recovery")
        yield from confusion.summary(results)
        yield confusion.verdict(results).to(confusion.QUESTION)
    if "gate" in results:
        yield Heading("Checks")
        yield from gate.misses(results)
        yield gate.verdict(results).to(gate.QUESTION)


AFTER_STAGE = {"fit": _fit, "simulate": _replay, "recovery": _recovery}
