"""The HTML report: one file that needs no network, and its figures as files of their own.

To add to it, write a function from a model's `View` to blocks, and list it in `SECTIONS`; or one to a
`Verdict`, and list it in `questions.QUESTIONS`.
"""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from rlpipe.reporting import (
    comparison,
    confusion,
    effects,
    figures,
    fit,
    gate,
    methods,
    recovery,
    recovery_figures,
    replay,
    replay_figures,
    study,
    sweep,
)
from rlpipe.reporting.blocks import Block, Figure, Grid, Heading, Note, Verbatim, Verdict
from rlpipe.reporting.charts import draw
from rlpipe.reporting.questions import ONE_STEP, QUESTIONS, Question
from rlpipe.reporting.view import View, views
from rlpipe.reporting.wording import Row, printable, sentence
from rlpipe.results import Results


class Section(NamedTuple):
    title: str
    table: str | None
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
    yield from (*fit.spread_remarks(view), *effects.subject_remarks(view))
    if "sd" in view["estimates"]["kind"] and not view.alone:
        advice = "To test a difference between groups or conditions, put it in the formula, not in a test on these."
        yield Note(f"Subjects' estimates are drawn towards the population's. {advice}", "aside")
    yield fit.subject_table(view)


def _replay(view: View) -> Iterator[Block]:
    yield from (*replay_figures.bands(view), *replay.summary(view), Note(replay.RULE, "aside"))


def _recovery(view: View) -> Iterator[Block]:
    summary, drawn = (sweep.summary, sweep.figures) if view.swept else (recovery.summary, recovery_figures.figures)
    yield from (*summary(view), *(() if view.is_crossed else drawn(view)))
    if recovery.REPLAY in view and not view.swept:
        yield from replay_figures.bands(view, recovery.REPLAY)


SECTIONS = (
    Section("Model", None, _model),
    Section("Estimates", "fits", _estimates),
    Section("Levels and contrasts", "levels", effects.levels),
    Section("Curves", "curves", effects.curves),
    Section("Subjects", "subjects", _subjects),
    Section("Value traces", "trace", figures.trace),
    Section("Replay", "replay", _replay),
    Section("One step ahead", "one_step", replay_figures.one_step),
)
RECOVERY = Section("Recovery", "statuses", _recovery)


def render_report(results: Results) -> dict[str, bytes]:
    """The content of each file, by its path within the results folder."""
    run, models = results.run, views(results)
    sections = {"Data": study.data_summary(run)}
    parts = [part for view in models for part in view.parts]
    for section in SECTIONS:
        if blocks := list(_by_model(section, parts if section.table else models)):
            sections[section.title] = blocks
        if section.table is None and "comparison" in results:
            sections["Comparison"] = [*comparison.figure(results), *comparison.summary(results)]
    pairs = [pair for view in models for pair in view.pairs]
    if pairs:
        sections[RECOVERY.title] = [*_by_model(RECOVERY, pairs), Note(recovery.RULE, "aside")]
    if "confusion" in results:
        sections["Model recovery"] = [*confusion.figure(results), *confusion.summary(results)]
    if "gate" in results:
        sections["Checks"] = [*gate.misses(results), *gate.everything(results)]
    paragraphs = {view.name: methods.paragraph(view) for view in models}
    joint = {
        title: paragraph(results)
        for title, table, paragraph in (
            ("Comparison", "comparison", comparison.paragraph),
            ("Model recovery", "confusion", confusion.paragraph),
        )
        if table in results
    }
    sections["Methods"] = [
        *_by_model(Section("Methods", None, lambda view: [Note(paragraphs[view.name])]), models),
        *(block for title, text in joint.items() for block in (Heading(title), Note(text))),
        *methods.provenance(run, [*paragraphs.values(), *joint.values()]),
    ]

    made: dict[str, bytes] = {}
    images = {}
    for figure in (block for blocks in sections.values() for block in blocks if isinstance(block, Figure)):
        svg, png = draw(dict(figure.spec))
        made |= {f"figures/{figure.name}.svg": svg, f"figures/{figure.name}.png": png}
        images[figure.name] = b64encode(svg).decode()
    judged = [pair for pair in pairs if not pair.is_crossed]
    asked = [
        ONE_STEP if q.table == "replay" and "one_step" in results and q.table not in results else q for q in QUESTIONS
    ]
    verdicts = {q.text: _answers(q, judged if q.stage == "recovery" else parts, run) for q in asked}
    if len(models) > 1 and "fits" in results:
        verdicts[comparison.QUESTION] = [("", comparison.verdict(results))]
    if "confusion" in results:
        verdicts[confusion.QUESTION] = [("", confusion.verdict(results))]
    elif pairs and (reason := run["skipped"].get("model recovery")):
        verdicts[confusion.QUESTION] = [("", confusion.skipped(reason))]
    elif len(models) > 1 and not pairs:
        verdicts[confusion.QUESTION] = [("", _not_run("recovery", run))]
    if "gate" in results:
        verdicts[gate.QUESTION] = [("", gate.verdict(results))]
    page = _fill(run=run, source=study.data_source(run), verdicts=verdicts, sections=sections, images=images)
    return {"report.html": page.encode(), **made}


def _answers(question: Question, models: list[View], run: Row) -> list[tuple[str, Verdict]]:
    """Each verdict, and the model that it is about if there are several."""
    judged = [view for view in models if question.table in view]
    if judged:
        return [
            (view.title if len(run["models"]) > 1 or len(models) > 1 else "", question.verdict(view)) for view in judged
        ]
    return [("", _not_run(question.stage, run))]


def _not_run(stage: str, run: Row) -> Verdict:
    if reason := run["skipped"].get(stage):
        return Verdict("Skipped", sentence(reason), "aside")
    return Verdict("Not run", f"The {stage} stage was not part of this run.", "aside")


def _by_model(section: Section, models: list[View]) -> Iterator[Block]:
    for view, stem in zip(models, _file_stems([view.title for view in models]), strict=True):
        if section.table is None or section.table in view:
            if len(models) > 1 or len(view.run["models"]) > 1:
                yield Heading(view.title)
            for block in section.blocks(view):
                yield replace(block, name=f"{block.name}-{stem}") if isinstance(block, Figure) else block


def _file_stems(names: list[str]) -> list[str]:
    """Safe on any file system, including those that ignore case. If two would clash, all are numbered."""
    stems = [re.sub(r"[^a-z0-9_]+", "-", name.lower())[:60].strip("-") or "model" for name in names]
    return stems if len(set(stems)) == len(stems) else [f"{k}-{stem}" for k, stem in enumerate(stems, 1)]


def _fill(**values: object) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["kind"] = lambda block: type(block).__name__
    template, style = ((files(__package__) / name).read_text("utf-8") for name in ("report.html.j2", "report.css"))
    return printable(environment.from_string(template).render(style=style, **values))
