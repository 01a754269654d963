"""Draw blocks as one HTML page that needs no network, and its figures as files of their own."""

import math
from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import vl_convert
from jinja2 import Environment, StrictUndefined

from rlpipe.reporting.blocks import Block, Figure
from rlpipe.reporting.charts import THEME
from rlpipe.reporting.wording import printable


def page_files(sections: Mapping[str, Sequence[Block]], **values: object) -> dict[str, bytes]:
    """`values` are the others that the template names."""
    drawn: dict[str, bytes] = {}
    images = {}
    for figure in (block for blocks in sections.values() for block in blocks if isinstance(block, Figure)):
        svg = vl_convert.vegalite_to_svg(_clean({**figure.spec, "config": THEME, "padding": 8}), allowed_base_urls=[])
        drawn[f"figures/{figure.name}.svg"] = svg.encode()
        drawn[f"figures/{figure.name}.png"] = vl_convert.svg_to_png(svg, scale=2)
        images[figure.name] = b64encode(svg.encode()).decode()

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["kind"] = lambda block: type(block).__name__
    template, style = ((files(__package__) / name).read_text("utf-8") for name in ("report.html.j2", "report.css"))
    page = environment.from_string(template).render(style=style, sections=sections, images=images, **values)
    return {"report.html": printable(page).encode(), **drawn}


def _clean(value: Any) -> Any:
    """JSON has no infinities, and XML no control codes."""
    match value:
        case dict():
            return {key: _clean(item) for key, item in value.items()}
        case list():
            return [_clean(item) for item in value]
        case str():
            return printable(value)
        case float() if not math.isfinite(value):
            return None
    return value
