"""Say of each hierarchical fit whether it can be trusted, and if not, what is wrong with it."""

import math
from itertools import compress

import torch
from torch import Tensor

from rlpipe.errors import listing
from rlpipe.estimators.hierarchical.search import Maximum
from rlpipe.formula import INTERCEPT
from rlpipe.model import Model
from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.tensors import eigen, safe_inverse

FLAT_SE = 5.0  # in the coordinates's coordinates, where that spans the whole of a rate's range
NEAR_BOUND = 1e-4  # of a parameter's range
COLLINEAR = 1000  # the factor by which the other terms' columns inflate a term's variance


def is_curved(coordinates: Coordinates, information: Tensor) -> Tensor:
    """Whether each Hessian is one that standard errors may be taken from."""
    variances = safe_inverse(information, 1e-12).diagonal(0, 1, 2)[:, : coordinates.sizes[0]]
    return (eigen(information)[0] > 1e-6).all(1) & (variances < FLAT_SE**2).all(1)


def diagnose(model: Model, coordinates: Coordinates, best: Maximum) -> list[tuple[str, str | None]]:
    """Each problem's status, and a sentence that names the quantities concerned."""
    bounds, collinear = _at_bounds(model, coordinates.unpack(best.x)[0]), _collinear(model)
    ran_away = coordinates.has_run_away(best.x) & ~best.converged[:, None]
    for (name, _), away in zip(model.predictors.components, ran_away.T, strict=True):
        bounds[f"the spread of {name} has run away, as when subjects lie at both ends of its range"] = away.tolist()
    found: list[tuple[str, str | None]] = []
    signs = torch.stack([best.converged, best.accurate, is_curved(coordinates, best.information)], 1)
    for k, (converged, accurate, sound) in enumerate(signs.tolist()):
        if reached := [text for text, where in bounds.items() if where[k]]:
            found.append(("at_bound", f"{listing(reached)}."))
        elif not converged:
            found.append(("not_converged", None))
        elif not sound:
            found.append(("flat", _flat_direction(model, coordinates, best.information[k])))
        elif collinear:
            found.append(("collinear", collinear))
        else:
            found.append(("converged" if accurate else "imprecise", None))
    return found


def _at_bounds(model: Model, terms: Tensor) -> dict[str, list[bool]]:
    """Whether the population's value, for some subjects' covariates, has all but reached each bound."""
    predictors, reached = model.predictors, {}
    typical = torch.einsum("spc,sct,nt->pns", predictors.averages, predictors.all_loadings, terms.cpu())
    for values, (name, form) in zip(typical, model.spec.free.items(), strict=True):
        link, natural = form.link, form.link.to_natural(values)
        margin = NEAR_BOUND * (link.upper - link.lower if math.isfinite(link.upper) else abs(model.typical(name)))
        for bound in filter(math.isfinite, (link.lower, link.upper)):
            reached[f"{name} has run to {bound:g}"] = ((natural - bound).abs() < margin).any(1).tolist()
    return reached


def _flat_direction(model: Model, coordinates: Coordinates, information: Tensor) -> str:
    predictors = model.predictors
    names = [name for name, _ in predictors.terms] + [f"the spread of {name}" for name, _ in predictors.components]
    names += [
        f"the correlation of {predictors.components[i][0]} and {predictors.components[j][0]}"
        for i, j in coordinates.pairs
    ]
    errors = safe_inverse(information, 1e-12).diagonal()[: len(names)].sqrt()
    involved = list(dict.fromkeys(compress(names, (errors > 0.15 * errors.max()).tolist())))
    return f"{listing(involved)} {'trade off against each other' if len(involved) > 1 else 'hardly changes the fit'}."


def _collinear(model: Model) -> str | None:
    inflated = []
    for parameter, design in model.predictors.designs.items():
        # Products and powers are near their own factors by construction, which harms nothing.
        plain = {name: x for name, x in design.columns.items() if name in design.variables and name != INTERCEPT}
        if len(plain) > 1 and INTERCEPT in design.columns:
            inflation = torch.linalg.inv(torch.stack([torch.tensor(x) for x in plain.values()]).corrcoef()).diagonal()
            inflated += [
                f"{name} (on {parameter})" for name, size in zip(plain, inflation, strict=True) if size > COLLINEAR
            ]
    return f"{listing(inflated)} are nearly collinear." if inflated else None
