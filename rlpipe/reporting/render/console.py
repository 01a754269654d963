"""Draw blocks in a terminal. All text goes in as `Text`, so none of it is read as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from threading import Event, Thread
from time import monotonic

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from rlpipe.reporting.render.blocks import Block, Facts, Grid, Heading, Note, Verbatim
from rlpipe.wording import printable

STYLES = {"plain": "", "aside": "dim", "good": "green", "caution": "yellow", "bad": "bold red"}
INDENT = GAP = 2
MAX_WIDTH = 110
MIN_LABEL_WIDTH = 12
LOG_SECONDS = 5.0, 300.0  # the least and the most between a log's lines of progress


def show(blocks: Iterable[Block]) -> None:
    console = Console()
    room = min(console.width, MAX_WIDTH) - INDENT
    previous = None
    for block in blocks:
        if isinstance(block, Heading) or (Grid in (type(block), type(previous)) and not isinstance(previous, Heading)):
            console.line()
        previous = block
        match block:
            case Heading(text):
                console.print(Text(printable(text), "bold"))
            case Note(text, tone):
                _indented(console, Text(printable(text), STYLES[tone]), room)
            case Verbatim(text):
                _indented(console, Text(printable(text)), room)
            case Facts(items):
                _indented(console, *_table((), list(items.items()), 2, room))
            case Grid(header, rows, n_labels):
                _indented(console, *_table(header, rows, n_labels, room))


def show_line(text: str) -> None:
    """Never wrapped, so that a path can be copied."""
    Console().print(Text(printable(text)), soft_wrap=True)


@contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    bar = (BarColumn(), MofNCompleteColumn()) if total else ()
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), *bar, TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        yield partial(progress.advance, progress.add_task(printable(label), total=total))


@contextmanager
def progress_lines(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """For a log: a line at the start, and then more at lengthening intervals."""
    steps: list[int] = []
    began, ended = monotonic(), Event()

    def keep_logging() -> None:
        while not ended.wait(min(max(LOG_SECONDS[0], (monotonic() - began) / 4), LOG_SECONDS[1])):
            done = f"{sum(steps):,} of {total:,} done" if total else "still running"
            show_line(f"{label}: {done} after {timedelta(seconds=round(monotonic() - began))}")

    show_line(f"{label} ...")
    (logger := Thread(target=keep_logging, daemon=True)).start()
    try:
        yield steps.append
    finally:
        ended.set()
        logger.join()


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], n_labels: int, room: int) -> tuple[Table, int]:
    """The table and its width. The widest words wrap first; rather than cut a number, the table overflows."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows) if row]
    widths = [
        max(cell_len(line) for cell in column for line in cell.split("\n")) for column in zip(*cells, strict=True)
    ]
    room -= GAP * (len(widths) - 1)
    while sum(widths) > room and (widest := max(widths[:n_labels])) > MIN_LABEL_WIDTH:
        widths[widths.index(widest)] -= 1
    table = Table.grid(padding=(0, GAP, 0, 0))
    for k, width in enumerate(widths):
        if k < n_labels:
            table.add_column(width=width, overflow="fold")
        else:  # beside the end of a wrapped name, as its first line alone may name something else
            table.add_column(width=width, justify="right", vertical="bottom")
    for k, row in enumerate(cells):
        table.add_row(*map(Text, row), style="bold" if header and k == 0 else None)
    return table, sum(widths) + GAP * len(widths)


def _indented(console: Console, content: RenderableType, width: int) -> None:
    options = console.options.update_width(width + INDENT)
    for segments in console.render_lines(Padding.indent(content, INDENT), options, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)
