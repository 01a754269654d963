"""What a run prints as it goes. Nothing else is imported until there is something to print."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlpipe.results import Results


class Terminal:
    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet

    @contextmanager
    def progress(self, label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Yields `advance(n)`, which any thread may call. Without a total, there is only a spinner."""
        if self.quiet or not sys.stderr.isatty():
            yield lambda n: None
            return
        from rlpipe.reporting.console import progress_bar

        with progress_bar(label, total) as advance:
            yield advance

    def show_study(self, record: Mapping[str, Any], show_skipped: bool) -> None:
        if self.quiet:
            return
        from rlpipe.reporting import console, study
        from rlpipe.reporting.blocks import Heading

        console.show([Heading("Simulated data" if record["simulated"] else "Data"), *study.data_summary(record)])
        for name, about in record["models"].items():
            console.show([Heading(f"Model {name}"), *study.model_summary(about)])
        if show_skipped and record["skipped"]:
            console.show([Heading("Skipped"), *study.skipped_summary(record)])

    def show_stage(self, stage: str, results: Results) -> None:
        if self.quiet:
            return
        if stage == "recovery":
            self._show_recovery(results)
            return
        from rlpipe.reporting import comparison, console, effects, fit, replay
        from rlpipe.reporting.blocks import Heading
        from rlpipe.reporting.questions import answer, answers
        from rlpipe.reporting.view import views

        title, table, summaries = {
            "fit": ("Fit", "fits", (fit.summary, effects.summary, effects.subject_remarks)),
            "simulate": ("Replay", "replay", (replay.summary,)),
        }[stage]
        models = views(results)
        for model in (view for view in models if table in view):
            for view in model.parts:
                blocks = (block for summary in summaries for block in summary(view))
                console.show([Heading(f"{title} of {view.title}"), *blocks, *answers(stage, view)])
            console.show(fit.parts_left_out(model))
        if stage == "fit" and len(models) > 1:
            found = answer(comparison.QUESTION, comparison.verdict(results))
            console.show([Heading("Comparison"), *comparison.summary(results), found])

    def _show_recovery(self, results: Results) -> None:
        from rlpipe.reporting import confusion, console, gate, recovery, sweep
        from rlpipe.reporting.blocks import Heading
        from rlpipe.reporting.questions import answer, answers
        from rlpipe.reporting.view import views

        for pair in (pair for view in views(results) for pair in view.pairs):
            summary = sweep.summary if pair.swept else recovery.summary
            found = () if pair.is_crossed else answers("recovery", pair)
            console.show([Heading(f"Recovery of {pair.title}"), *summary(pair), *found])
        if "confusion" in results:
            told = answer(confusion.QUESTION, confusion.verdict(results))
            console.show([Heading("Model recovery"), *confusion.summary(results), told])
        elif reason := results.run["skipped"].get("model recovery"):
            console.show([Heading("Model recovery"), answer(confusion.QUESTION, confusion.skipped(reason))])
        if "gate" in results:
            console.show([Heading("Checks"), *gate.misses(results), answer(gate.QUESTION, gate.verdict(results))])

    def show_replicates(self, n_wanted: int, n_missing: int) -> None:
        if not self.quiet and n_missing < n_wanted:
            from rlpipe.reporting.console import show_line

            show_line(f"\n{n_wanted - n_missing:,} of {n_wanted:,} replicates are already saved.")

    def show_shard(self, folder: Path) -> None:
        if not self.quiet:
            from rlpipe.reporting.console import show_line

            show_line(f"\nThis shard's replicates are saved in {folder}. When all are done, run `rlpipe merge`.")

    def show_saved(self, folder: Path, record: Mapping[str, Any], stale: Collection[str]) -> None:
        if self.quiet:
            return
        from rlpipe.reporting.console import show_line
        from rlpipe.reporting.wording import listing

        show_line(f"\nResults: {folder}")
        if "report" in record["stages"]:
            show_line(f"Report:  {folder / 'report.html'}")
        if stale:
            show_line(f"Stale:   {folder / 'stale'} (outdated files of {listing(sorted(stale))})")
