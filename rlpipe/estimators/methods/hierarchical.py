"""`method: hierarchical`, and all that is said of it."""

import polars as pl

from rlpipe.config import Fit
from rlpipe.engine import LANES
from rlpipe.estimators.hierarchical.fit import (
    check_hierarchical,
    choose_integration,
    fit_hierarchical,
    predict_held_out,
)
from rlpipe.estimators.methods.base import Account, Effort, Estimator
from rlpipe.model import Model
from rlpipe.results import Status
from rlpipe.wording import Row, sentences

UNSETTLED = Status("not_converged", "The search did not settle. Try fewer subject effects, or other starting values.")
STATUSES = (
    UNSETTLED,
    Status(
        "at_bound", "At the edge of a range, report the shares of subjects and not the link-scale mean.", usable=True
    ),
    Status("flat", "The other estimates stand. For a simpler model, fix or tie a parameter.", usable=True),
    Status("collinear", "The data can hardly tell those terms' effects apart. Drop one."),
    Status("imprecise", "The most points allowed left the integrals unsettled. Try fewer subject effects."),
)
INTEGRATION = {
    "quadrature": "adaptive quadrature",
    "importance": "adaptive importance sampling",
    "laplace": "Laplace's approximation",
    "none": "none needed, as there are no subject effects",
}
_POINTS = (
    "The points were randomly shifted lattice rules under a mixture of t distributions fitted to each subject's "
    "posterior, with the population as one component, and their number was raised as accuracy required."
)
RULES = {"quadrature": _POINTS, "importance": _POINTS, "laplace": "The error of this approximation was not measured."}
# For each method: how it treats effects, and how spreads and correlations.
INTERVALS = {
    "auto": (
        "use standard errors clustered by subject, with the small-sample correction and degrees of freedom of Bell and "
        "McCaffrey (2002), or the profile likelihood where an estimate is poorly determined",
        "by profile likelihood",
    ),
    "profile": (
        "are by profile likelihood, with cut-offs from t quantiles for effects that vary by subject (or another group) "
        "or differ between its levels, and from normal quantiles for the others",
        "by profile likelihood",
    ),
    "bootstrap": ("are percentiles of {n_boot:,} refits in a parametric bootstrap", "from the same bootstrap"),
    "wald": (
        "are Wald intervals with normal quantiles",
        "of the same form, with spreads on the log scale and correlations on Fisher's z",
    ),
}


def _describe(account: Account) -> str:
    about, method, kinds = account.about, account.about["integration"], account.kinds
    effects, spreads = INTERVALS[about["fit"]["intervals"]]
    penalty = f"penalised by priors ({account.priors})" if about["priors"] else "with no prior"
    parts = [f"Estimates maximise the {'marginal likelihood' if 'sd' in kinds else 'likelihood'}, {penalty}."]
    parts.append("There were no random subject effects." if method == "none" else _integration(account))
    if about["n_shared_effects"]:
        around = "" if method == "none" else " around those integrals"
        parts.append(
            "Effects that subjects share, those of penalised splines and of groups not nested in subjects, were normal "
            f"and were integrated out by Laplace's approximation{around}."
        )
    parts += [account.outcome, f"The 95% intervals of fixed effects {effects.format(**about['fit'])}."]
    if "sd" in kinds:
        parts.append(f"Those of {'spreads and correlations' if 'cor' in kinds else 'spreads'} are {spreads}.")
    if method != "none":
        parts.append(
            f"A subject's value is the posterior {'mode' if method == 'laplace' else 'mean'} of its linear predictor, "
            "averaged over its trials and put on the natural scale; its interval uses t quantiles on the link scale, "
            "and includes the uncertainty in the population's values."
        )
    return sentences(*parts)


def _integration(account: Account) -> str:
    method, fitted = account.about["integration"], account.only_fit
    how = _rule(fitted) if fitted else INTEGRATION[method]
    text = f"Subject effects were normal on the link scale, and were integrated out (Pinheiro & Bates, 1995) by {how}."
    text += f" {RULES[method]}"
    if fitted and fitted["loglik_error"] is not None:
        text += f" The integration error was {_error(fitted)}."
    return text


def _rule(fit: Row) -> str:
    method = INTEGRATION[fit["integration"]]
    return f"{method}, {fit['nodes']:,.0f} points a subject on average" if fit["nodes"] > 1 else method


def _error(fit: Row) -> str:
    shift = "" if fit["estimate_error"] is None else f", {fit['estimate_error']:.2g} SE in the estimates"
    return f"about {fit['loglik_error']:.2g} in the log-likelihood{shift}"


def _facts(fits: pl.DataFrame) -> dict[str, str]:
    fit = fits.row(0, named=True)
    return {"Integration": _rule(fit)} | ({} if fit["loglik_error"] is None else {"Its error": _error(fit)})


def _effort(model: Model, settings: Fit) -> Effort:
    predictors = model.predictors
    integration, n_effects = choose_integration(model, settings), len(predictors.effects)
    nodes = {"none": 1, "laplace": LANES + 4 * n_effects}.get(integration, 4 * n_effects**2 + 4)
    n_coordinates = len(predictors.terms) + len(predictors.components) + len(predictors.shared)
    repeats = {"wald": 1, "auto": 2, "profile": 3, "bootstrap": settings.n_boot}[settings.intervals]
    return Effort(40, nodes * repeats * (12 + 3 * n_coordinates) / 40, 3e-8)


ESTIMATOR = Estimator(
    fit_hierarchical,
    _describe,
    check_hierarchical,
    effort=_effort,
    facts=_facts,
    statuses=STATUSES,
    integrates=True,
    comparable=True,
    maximises_likelihood=True,
    held_out=predict_held_out,
)
