"""What a run prints as it goes. Nothing else is imported until there is something to print."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlpipe.errors import listing

if TYPE_CHECKING:
    from rlpipe.results import Results


def escape_what_cannot_be_printed() -> None:
    """Piped output on Windows is in the local code page, which lacks most of the world's letters."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


class Terminal:
    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        if not quiet:
            escape_what_cannot_be_printed()

    @contextmanager
    def progress(self, label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Yields `advance(n)`, which any thread may call. Without a total, there is only a spinner."""
        if self.quiet:
            yield lambda n: None
            return
        from rlpipe.reporting.render.console import progress_bar, progress_lines

        with (progress_bar if sys.stderr.isatty() else progress_lines)(label, total) as advance:
            yield advance

    def show_study(self, record: Mapping[str, Any], show_skipped: bool) -> None:
        if not self.quiet:
            from rlpipe.reporting import study
            from rlpipe.reporting.render import console

            console.show(study.overview(record, show_skipped))

    def show_stage(self, stage: str, results: Results) -> None:
        if not self.quiet:
            from rlpipe.reporting import printout
            from rlpipe.reporting.render import console

            console.show(printout.AFTER_STAGE[stage](results))

    def show_reused(self, models: Sequence[str]) -> None:
        if models:
            self._line(f"\nAlready fitted with these data and settings: {listing(models)}.")

    def show_not_recovered(self, reasons: Mapping[str, str]) -> None:
        for model, reason in reasons.items():
            self._line(f"\nThe recovery of {model} is skipped: {reason}")

    def show_replicates(self, n_wanted: int, n_missing: int) -> None:
        if n_missing < n_wanted:
            self._line(f"\n{n_wanted - n_missing:,} of {n_wanted:,} replicates are already saved.")

    def show_shard(self, folder: Path) -> None:
        self._line(f"\nThis shard's replicates are saved in {folder}. When all are done, run `rlpipe merge`.")

    def show_saved(self, folder: Path, record: Mapping[str, Any], stale: Collection[str]) -> None:
        self._line(f"\nResults: {folder}")
        if "report" in record["stages"]:
            self._line(f"Report:  {folder / record['stages']['report']['files'][0]}")
        if stale:
            self._line(f"Stale:   {folder / 'stale'} (the earlier results of {listing(sorted(stale))})")

    def _line(self, text: str) -> None:
        if not self.quiet:
            from rlpipe.reporting.render.console import show_line

            show_line(text)
