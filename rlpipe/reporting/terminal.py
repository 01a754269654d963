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
        from rlpipe.reporting import comparison, console, fit, recovery, replay
        from rlpipe.reporting.blocks import Heading
        from rlpipe.reporting.questions import answer, answers
        from rlpipe.reporting.view import views

        title, table, summary = {
            "fit": ("Fit", "fits", fit.summary),
            "simulate": ("Replay", "replay", replay.summary),
            "recovery": ("Recovery", "coverage", recovery.summary),
        }[stage]
        models = views(results)
        for model in (view for view in models if table in view):
            for view in model.parts:
                console.show([Heading(f"{title} of {view.title}"), *summary(view), *answers(stage, view)])
            console.show(fit.parts_left_out(model))
        if stage == "fit" and len(models) > 1:
            found = answer(comparison.QUESTION, comparison.verdict(results))
            console.show([Heading("Comparison"), *comparison.summary(results), found])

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
