"""Which models lie within others, and likelihood-ratio tests between them."""

from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtrc, fdtrc

from rlpipe.model import Free, Model, Term

Reference = Literal["chi-square", "mixture", "conservative"]


class Nesting(NamedTuple):
    smaller: str
    larger: str
    reference: Reference
    """Where the smaller model lies on a boundary of the larger, the chi-square is `conservative`. If that boundary
    is one spread of zero, an equal `mixture` of df - 1 and df is right (Stram & Lee 1994)."""
    terms: tuple[Term, ...] = ()
    """The fixed terms that the larger model adds, if it adds nothing else."""


def find_nesting(small: Model, large: Model) -> Reference | None:
    """The reference distribution, if `small` is plainly `large` with some quantities fixed or tied."""
    a, b = small.spec, large.spec
    if (a.family, a.options, small.trials.columns) != (b.family, b.options, large.trials.columns):
        return None
    if count_quantities(small) >= count_quantities(large):
        return None
    on_edge = False
    sources = {name: form if isinstance(form, str) else name for name, form in a.parameters.items()}
    for name, outer in b.parameters.items():
        inner = a.parameters[sources[name]]
        if isinstance(outer, str):
            inside = sources[name] == sources[outer] or (isinstance(inner, float) and inner == a.parameters[outer])
        elif isinstance(outer, float):
            inside = inner == outer
        elif isinstance(inner, Free):
            inside = inner.link == outer.link and _spans(_design(large, name), _design(small, sources[name]))
            inside &= set(inner.formula.smooths) <= set(outer.formula.smooths)
        else:
            assert isinstance(inner, float)
            inside = outer.link.lower <= inner <= outer.link.upper
            inside &= _spans(_design(large, name), np.ones((len(large.layout.rows), 1)))
            on_edge |= inner in (outer.link.lower, outer.link.upper)
        if not inside:
            return None
    return _by_spreads(small, large, sources, on_edge)


def added_terms(small: Model, large: Model) -> tuple[Term, ...]:
    added = tuple(term for term in large.predictors.terms if term not in small.predictors.terms)
    tied = any(isinstance(small.spec.parameters.get(name), str) for name, _ in added)
    return added if len(added) == count_quantities(large) - count_quantities(small) and not tied else ()


def count_quantities(model: Model) -> int:
    return len(model.predictors.terms) + len(model.predictors.components) + len(_correlated(model))


def ratio_tests(fits: pl.DataFrame, nesting: Nesting, by: list[str], clustering: pl.DataFrame | None) -> pl.DataFrame:
    """A row for each pair of fits: one in all, or one for each subject or part. Only sound fits that differ get a p."""
    keys = [*by, "subject"]
    fits = fits.select("model", *keys, "loglik", "n_par", "_usable")
    small, large = fits.filter(model=nesting.smaller), fits.filter(model=nesting.larger)
    pairs = small.join(large, keys, nulls_equal=True, maintain_order="left", suffix="_large")
    table = pairs.select(
        *keys,
        statistic=2 * (pl.col("loglik_large") - pl.col("loglik")),
        df=pl.col("n_par_large") - pl.col("n_par"),
        _sound=pl.col("_usable") & pl.col("_usable_large"),
    )
    statistic, df = table["statistic"].to_numpy().clip(0), table["df"].to_numpy()
    p = chdtrc(df, statistic)
    if nesting.reference == "mixture":
        p = (p + np.where(df > 1, chdtrc(np.maximum(df - 1, 1), statistic), statistic < 1e-4)) / 2
    reference: str = nesting.reference
    if nesting.terms and clustering is not None and len(own := clustering.filter(model=nesting.larger)):
        # The statistic is inflated as the terms' variances are (Rao & Scott 1984).
        own = own.join(pl.DataFrame(list(nesting.terms), ["parameter", "term"], orient="row"), ["parameter", "term"])
        sizes = own.group_by("model", *by).agg(pl.col("inflation").pow(2).mean(), pl.min("degrees").clip(0, 1e9))
        sizes = table.with_columns(model=pl.lit(nesting.larger)).join(
            sizes, ["model", *by], "left", maintain_order="left"
        )
        p, reference = (
            fdtrc(df, sizes["degrees"].to_numpy(), statistic / df / sizes["inflation"].to_numpy()),
            "clustered",
        )
    return table.select(
        pl.lit(nesting.smaller).alias("smaller"),
        pl.lit(nesting.larger).alias("larger"),
        pl.exclude("_sound"),
        p=pl.when(pl.col("_sound") & (pl.col("df") > 0)).then(pl.Series(p, nan_to_null=True)),
        reference=pl.lit(reference),
    )


def _by_spreads(small: Model, large: Model, sources: dict[str, str], on_edge: bool) -> Reference | None:
    """Each spread of `large` is one of `small`'s, or is zero there. Two that stand for one must be correlated."""
    if small.spec.free.keys() - {sources[name] for name in large.spec.free}:
        return None
    components, linked = large.predictors.components, _correlated(large)
    image = {c: source for c in components if (source := (sources[c[0]], c[1])) in small.predictors.components}
    needed = [(name, c[1]) for c in small.predictors.components for name in large.spec.free if sources[name] == c[0]]
    if not set(needed) <= image.keys():
        return None
    for first, second in combinations(image, 2):
        tied = image[first] == image[second]
        if (tied or frozenset((image[first], image[second])) in _correlated(small)) and {first, second} not in linked:
            return None
        on_edge |= tied
    n_zero = len(components) - len(image)
    return "conservative" if on_edge or n_zero > 1 else "mixture" if n_zero else "chi-square"


def _correlated(model: Model) -> set[frozenset[Term]]:
    components = model.predictors.components
    return {frozenset(components[k] for k in pair) for b in model.predictors.blocks for pair in combinations(b, 2)}


def _design(model: Model, parameter: str) -> np.ndarray:
    return np.stack(list(model.predictors.designs[parameter].columns.values()), 1)


def _spans(outer: np.ndarray, inner: np.ndarray) -> bool:
    """By the columns' values, so that another coding of the same factor counts."""
    basis = np.linalg.qr(outer)[0]
    left_over = inner - basis @ (basis.T @ inner)
    return bool((np.linalg.norm(left_over, axis=0) <= 1e-8 * np.linalg.norm(inner, axis=0)).all())
