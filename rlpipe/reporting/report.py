"""What the HTML report holds, and in which order."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from rlpipe.reporting import comparison, fit, methods, recovery, replay, study
from rlpipe.reporting.fit import effects, estimates, figures
from rlpipe.reporting.questions import CONVERGED, ONE_STEP, RECOVERS, REPRODUCES, Question
from rlpipe.reporting.recovery import confusion, gate, sweep, sweep_figures
from rlpipe.reporting.recovery import figures as recovery_figures
from rlpipe.reporting.render.blocks import Block, Figure, Grid, Heading, Note, Verbatim, Verdict
from rlpipe.reporting.render.page import page_files
from rlpipe.reporting.replay import figures as replay_figures
from rlpipe.reporting.view import View, views
from rlpipe.results import Results
from rlpipe.wording import Row, sentence

Answers = list[tuple[str, Verdict]]
"""Each verdict, with the model that it is about if there are several."""


class Section(NamedTuple):
    title: str
    table: str
    """A model appears in the section only if it has rows in this table."""
    blocks: Callable[[View], Iterable[Block]]


def _model(view: View) -> Iterator[Block]:
    yield from study.model_summary(view.about)
    if view.about["description"]:
        yield Verbatim(view.about["description"])
    yield from fit.parts_left_out(view)


def _estimates(view: View) -> Iterator[Block]:
    blocks = fit.summary(view)
    table = next((k for k, block in enumerate(blocks) if isinstance(block, Grid)), len(blocks))
    yield from (*blocks[:table], *(() if view.alone else figures.forest(view)), *blocks[table:])


def _subjects(view: View) -> Iterator[Block]:
    if not (drawn := list(figures.subjects(view))):
        yield Note("This model gives every subject the same values.")
        yield from effects.subject_remarks(view)
        return
    yield from drawn
    yield from (*estimates.spread_remarks(view), *effects.subject_remarks(view))
    if "sd" in view["estimates"]["kind"] and not view.alone:
        advice = "To test a difference between groups or conditions, put it in the formula, not in a test on these."
        yield Note(f"Subjects' estimates are drawn towards the population's. {advice}", "aside")
    yield fit.subject_table(view)


def _replay(view: View, table: str = "replay") -> Iterator[Block]:
    yield from (*replay_figures.bands(view, table), *replay.summary(view, table), Note(replay.RULE, "aside"))


def _one_step(view: View) -> Iterator[Block]:
    yield Note(replay.ONE_STEP)
    yield from _replay(view, "one_step")


def _recovery(view: View) -> Iterator[Block]:
    yield from sweep.summary(view) if view.swept else recovery.summary(view)
    if not view.is_crossed:
        yield from sweep_figures.figures(view) if view.swept else recovery_figures.figures(view)
    if recovery.REPLAY in view and not view.swept:
        yield from replay_figures.bands(view, recovery.REPLAY)


SECTIONS = (
    Section("Estimates", "fits", _estimates),
    Section("Levels and contrasts", "levels", effects.levels),
    Section("Curves", "curves", effects.curves),
    Section("Subjects", "subjects", _subjects),
    Section("Value traces", "trace", figures.trace),
    Section("Replay", "replay", _replay),
    Section("One step ahead", "one_step", _one_step),
)


def render_report(results: Results) -> dict[str, bytes]:
    """The content of each file, by its path within the results folder."""
    run, models = results.run, views(results)
    parts = [part for view in models for part in view.parts]
    pairs = [pair for view in models for pair in view.pairs]
    sections = {
        "Data": study.data_summary(run),
        "Model": _by_model(_model, models),
        "Comparison": [*comparison.figure(results), *comparison.summary(results)],
        **{title: _by_model(blocks, parts, table) for title, table, blocks in SECTIONS},
        "Recovery": [*_by_model(_recovery, pairs), Note(recovery.RULE, "aside")] if pairs else [],
        "Model recovery": [*confusion.figure(results), *confusion.summary(results)],
        "Checks": list(gate.details(results)) if "gate" in results else [],
        "Methods": _methods(results, models),
    }
    return page_files(
        {title: blocks for title, blocks in sections.items() if blocks},
        run=run,
        source=study.data_source(run),
        verdicts=_verdicts(results, parts, pairs),
    )


def _methods(results: Results, models: list[View]) -> list[Block]:
    blocks = _by_model(lambda view: [Note(methods.paragraph(view))], models)
    if "comparison" in results:
        blocks += [Heading("Comparison"), Note(comparison.paragraph(results))]
    if "confusion" in results:
        blocks += [Heading("Model recovery"), Note(confusion.paragraph(results))]
    return blocks + methods.provenance(results.run, [block.text for block in blocks if isinstance(block, Note)])


def _verdicts(results: Results, parts: list[View], pairs: list[View]) -> dict[str, Answers]:
    run, several = results.run, len(results.run["models"]) > 1
    behaviour = ONE_STEP if "one_step" in results and "replay" not in results else REPRODUCES
    verdicts = {
        CONVERGED.text: _answers(CONVERGED, parts, run),
        behaviour.text: _answers(behaviour, parts, run),
        RECOVERS.text: _recovery_answers([pair for pair in pairs if not pair.is_crossed], run),
    }
    if several and "fits" in results:
        verdicts[comparison.QUESTION] = [("", comparison.verdict(results))]
    if several and not pairs:
        verdicts[confusion.QUESTION] = [("", study.why_absent(run, "recovery"))]
    elif confusion.was_tried(results):
        verdicts[confusion.QUESTION] = [("", confusion.verdict(results))]
    if "gate" in results:
        verdicts[gate.QUESTION] = [("", gate.verdict(results))]
    return verdicts


def _answers(question: Question, models: list[View], run: Row) -> Answers:
    answers = [
        (view.title if _needs_title(view, models) else "", question.verdict(view))
        for view in models
        if question.table in view
    ]
    return answers or [("", study.why_absent(run, question.stage))]


def _recovery_answers(pairs: list[View], run: Row) -> Answers:
    skipped = [
        (name if len(run["models"]) > 1 else "", Verdict("Skipped", sentence(reason), "caution"))
        for name, reason in run.get("not_recovered", {}).items()
    ]
    return (_answers(RECOVERS, pairs, run) if pairs or not skipped else []) + skipped


def _by_model(describe: Callable[[View], Iterable[Block]], models: list[View], table: str | None = None) -> list[Block]:
    blocks: list[Block] = []
    for view, stem in zip(models, _file_stems([view.title for view in models]), strict=True):
        if table is None or table in view:
            if _needs_title(view, models):
                blocks.append(Heading(view.title))
            for block in describe(view):
                blocks.append(replace(block, name=f"{block.name}-{stem}") if isinstance(block, Figure) else block)
    return blocks


def _needs_title(view: View, among: list[View]) -> bool:
    return len(among) > 1 or len(view.run["models"]) > 1


def _file_stems(names: list[str]) -> list[str]:
    """Safe on any file system, including those that ignore case. If two would clash, all are numbered."""
    stems = [re.sub(r"[^a-z0-9_]+", "-", name.lower())[:60].strip("-") or "model" for name in names]
    return stems if len(set(stems)) == len(stems) else [f"{k}-{stem}" for k, stem in enumerate(stems, 1)]
