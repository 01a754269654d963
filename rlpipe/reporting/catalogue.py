"""The built-in families, for the terminal and for the docs."""

from collections.abc import Iterator, Sequence
from typing import Any

from rlpipe.families import FAMILIES, Family, find_family
from rlpipe.reporting.blocks import Block, Facts, Grid, Heading, Note, Verbatim
from rlpipe.reporting.console import show
from rlpipe.reporting.wording import listing, settings


def show_catalogue(name: str | None) -> None:
    """Every family in brief, or the one named in full."""
    if name is None:
        show([_overview(), Note("For one in full: rlpipe families NAME", "aside")])
    else:
        show(_entry(find_family(name)))


def catalogue_markdown() -> str:
    """The same facts as a docs page."""
    blocks = [_overview(), *(block for family in FAMILIES.values() for block in _entry(family))]
    opening = "# Families\n\nThe built-in models. `rlpipe families [NAME]` prints the same facts."
    return "\n\n".join([opening, *map(_markdown, blocks)]) + "\n"


def _overview() -> Grid:
    rows = [
        (name, ", ".join(found.parameters), found.description.partition("\n")[0]) for name, found in FAMILIES.items()
    ]
    return Grid(("Family", "Parameters", "Description"), rows, n_labels=3)


def _entry(family: Family) -> Iterator[Block]:
    brief, _, equations = family.description.partition("\n")
    yield from (Heading(family.name), Note(brief))
    if equations:
        yield Verbatim(equations.strip())
    rows = [(name, p.meaning, str(p.link), f"{p.typical:g}", f"{p.sd:g}") for name, p in family.parameters.items()]
    yield Grid(("Parameter", "Meaning", "Link", "Typical", "Spread"), rows, n_labels=3)
    yield Note("Typical values are on the natural scale, for payoffs of size 1; spreads on the link scale.", "aside")
    if options := family.options.model_json_schema()["properties"]:
        described = [
            (name, _values(o), str(o.get("default", "")), o.get("description", "")) for name, o in options.items()
        ]
        yield Grid(("Option", "Values", "Default", "Meaning"), described, n_labels=4)

    responses = [f"{role} ({n or 'any number of'} options)" for role, n in family.responses.items()]
    facts = {"Roles": listing(["subject", *responses, *family.measures, *family.outcomes])}
    facts |= {f"Layout {name}": settings(layout.columns) for name, layout in family.layouts.items()}
    yield Facts(facts | {"Task": family.task} | ({"Citation": family.citation} if family.citation else {}))


def _values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", ".join(map(_values, schema["anyOf"]))
    return ", ".join(map(str, schema.get("enum") or [schema.get("type", "any")]))


def _markdown(block: Block) -> str:
    match block:
        case Heading(text):
            return f"## {text}"
        case Note(text):
            return text
        case Verbatim(text):
            return f"```text\n{text}\n```"
        case Facts(items):
            return "\n".join(f"- **{name}:** {value}" for name, value in items.items())
        case Grid(header, rows):
            return "\n".join(map(_markdown_row, [header, ["---"] * len(header), *rows]))
    raise TypeError(f"Markdown has no form for {block!r}")


def _markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|").replace("\n", " ") for cell in cells) + " |"
