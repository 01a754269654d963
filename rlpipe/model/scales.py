"""How large each free parameter usually is, for payoffs of the size in the data."""

from typing import NamedTuple

from rlpipe.families import Parameter
from rlpipe.model.spec import Free


class Scale(NamedTuple):
    typical: float
    """A usual value, on the natural scale. All the rest is on the link scale."""
    centre: float
    """The predictor of that value, or 0 if the bounds leave it out."""
    sd: float
    """A usual spread between subjects."""
    unit: float
    """A large change."""
    start: float
    is_stated: bool
    """Whether the config or the family states `start`. If not, it is the centre."""


def scale_of(parameter: Parameter, form: Free, payoff_scale: float, family_start: float | None) -> Scale:
    link, size = form.link, payoff_scale**parameter.payoff_power
    typical, stated = parameter.typical * size, family_start if form.start is None else form.start
    centre = link(typical) if link.lower < typical < link.upper else 0.0
    sd, unit = (parameter.sd * size, 2 * parameter.sd * size) if link.kind == "identity" else (parameter.sd, 1.0)
    start = link(stated) if stated is not None and link.lower < stated < link.upper else None
    return Scale(typical, centre, sd, unit, centre if start is None else start, start is not None)
