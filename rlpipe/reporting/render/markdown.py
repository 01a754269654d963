"""Draw blocks as Markdown."""

import re
from collections.abc import Callable, Iterable

from rlpipe.reporting.render.blocks import Block, Facts, Grid, Heading, Note, Verbatim
from rlpipe.wording import printable


def markdown(blocks: Iterable[Block], trusted: bool = False) -> str:
    """Only `trusted` text, which is ours and never the user's, may hold markup."""
    return "\n\n".join(_drawn(block, str if trusted else _escaped) for block in blocks) + "\n"


def _drawn(block: Block, written: Callable[[str], str]) -> str:
    match block:
        case Heading(text):
            return f"## {written(text)}"
        case Note(text):
            return written(text)
        case Verbatim(text):
            return f"```text\n{text}\n```"
        case Facts(items):
            return "\n".join(f"- **{written(name)}:** {written(value)}" for name, value in items.items())
        case Grid(header, rows, folded=title):
            table = "\n".join(_row(map(written, cells)) for cells in (header, ["---"] * len(header), *rows))
            return f"<details><summary>{title}</summary>\n\n{table}\n\n</details>" if title else table
    raise TypeError(f"Markdown has no form for {block!r}")


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|").replace("\n", " ") for cell in cells) + " |"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&~$])", r"\\\1", printable(text).replace("\n", " "))
