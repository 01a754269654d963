"""Draw blocks as one HTML page that needs no network, and its figures as files of their own."""

import math
from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from rlpipe.reporting.render.blocks import Block, Figure
from rlpipe.reporting.render.charts import THEME
from rlpipe.reporting.render.drawing import draw
from rlpipe.wording import printable


def page_files(sections: Mapping[str, Sequence[Block]], **values: object) -> dict[str, bytes]:
    """`values` are the others that the template names."""
    figures = (block for blocks in sections.values() for block in blocks if isinstance(block, Figure))
    drawn = draw({figure.name: _clean({**figure.spec, "config": THEME, "padding": 8}) for figure in figures})
    images = {name: b64encode(svg).decode() for name, (svg, _) in drawn.items()}
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["kind"] = lambda block: type(block).__name__
    template, style = ((files(__package__) / name).read_text("utf-8") for name in ("report.html.j2", "report.css"))
    page = environment.from_string(template).render(style=style, sections=sections, images=images, **values)
    apart = {f"figures/{name}.{kind}": own[k] for name, own in drawn.items() for k, kind in enumerate(("svg", "png"))}
    return {"report.html": printable(page).encode(), **apart}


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
