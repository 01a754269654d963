"""The built-in families and the result tables, for the terminal and for the docs."""

from collections.abc import Iterator
from typing import Any

from rlpipe.data import Layout
from rlpipe.errors import listing
from rlpipe.families import FAMILIES, Family, Parameter, find_family
from rlpipe.reporting.render.blocks import Block, Facts, Grid, Heading, Note, Verbatim
from rlpipe.reporting.render.console import show
from rlpipe.reporting.render.markdown import markdown
from rlpipe.results import DECLARED
from rlpipe.wording import column_roles

SCALING = {1: " S", -1: " / S"}
LEGEND = (
    "c is the option chosen and r its payoff. Typical values are on the natural scale, where S is the median size of "
    "the payoffs that are not 0; spreads are on the link scale. A parameter with a default is estimated once the "
    "config gives it a formula."
)
OPENING = f"""# Families

The built-in models. `rlpipe families [NAME]` prints the same facts, and [tasks](tasks.md) describes their tasks.

{LEGEND}

A map such as `tau = beta` has our name on the left. Where hBayesDM caps an inverse temperature, a sensitivity or a loss
aversion, it is unbounded here; `bounds` restores the cap. A layout makes that package's changes to the outcomes, such
as taking their sign. Without one, they are used as they are."""


def show_catalogue(name: str | None) -> None:
    """Every family in brief, or the one named in full."""
    if name is None:
        show([_overview(), Note("For one in full: rlpipe families NAME", "aside")])
    else:
        show([*_entry(find_family(name)), Note(LEGEND, "aside")])


def catalogue_markdown() -> str:
    """The same facts as a docs page."""
    blocks = [_overview(), *(block for family in _in_order() for block in _entry(family))]
    return markdown([Note(OPENING), *blocks], trusted=True)


def with_tables(page: str) -> str:
    """docs/results.md, with everything from the first table's heading on written anew."""
    blocks: list[Block] = []
    for name, table in DECLARED.items():
        rows = [(", ".join(f"`{own}`" for own in names.split()), meaning) for names, meaning in table.columns.items()]
        opening = Note(f"The {table.stage} stage makes one row for each {table.row}.")
        blocks += [Heading(f"`{name}`"), opening, Grid(("Column", "Meaning"), rows)]
    return page.partition(f"## `{next(iter(DECLARED))}`")[0] + markdown(blocks, trusted=True)


def _in_order() -> list[Family]:
    return [FAMILIES[name] for name in sorted(FAMILIES, key=str.casefold)]


def _overview() -> Grid:
    return Grid(("Family", "Description"), [(family.name, _brief(family)) for family in _in_order()], n_labels=2)


def _brief(family: Family) -> str:
    return family.description.partition("\n")[0]


def _entry(family: Family) -> Iterator[Block]:
    yield from (Heading(family.name), Note(_brief(family)))
    if equations := family.description.partition("\n")[2]:
        yield Verbatim(equations.strip().replace(".  ", ".\n"))
    rows = [
        (name, p.meaning, str(p.link), _default(p), f"{p.typical:g}{SCALING.get(p.payoff_power, '')}", f"{p.sd:g}")
        for name, p in family.parameters.items()
    ]
    yield Grid(("Parameter", "Meaning", "Link", "Default", "Typical", "Spread"), rows, n_labels=4)
    for name, p in family.parameters.items():
        if p.why_fixed:
            yield Note(f"{name} is not estimated by default: {p.why_fixed}.", "aside")
    if options := family.options.model_json_schema()["properties"]:
        described = [
            (name, _values(o), str(o.get("default", "")), o.get("description", "")) for name, o in options.items()
        ]
        yield Grid(("Option", "Values", "Default", "Meaning"), described, n_labels=4)

    responses = [f"{role} ({n or 'any number of'} options)" for role, n in family.responses.items()]
    facts = {"Roles": listing(["subject", *responses, *family.measures, *family.outcomes])}
    facts |= {f"Layout {name}": _layout(layout) for name, layout in family.layouts.items()}
    facts |= {f"In {package}": counterpart for package, counterpart in family.elsewhere.items()}
    yield Facts(facts | {"Task": family.task} | ({"Citation": family.citation} if family.citation else {}))


def _default(parameter: Parameter) -> str:
    if parameter.default is None:
        return "estimated"
    held = parameter.default if isinstance(parameter.default, str) else f"{parameter.default:g}"
    return f"= {held}" + (f" without {parameter.when}" if parameter.when else "")


def _layout(layout: Layout) -> str:
    labels = [f"{role} is coded {', '.join(map(str, codes))}" for role, codes in layout.labels.items()]
    derived = [f"`{name} = {text}`" for name, text in layout.derive.items()]
    return "; ".join([column_roles(layout.columns), *labels, *derived])


def _values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", ".join(map(_values, schema["anyOf"]))
    return ", ".join(map(str, schema.get("enum") or [schema.get("type", "any")]))
