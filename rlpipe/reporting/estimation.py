"""How a model was estimated, for the methods paragraph."""

import polars as pl

from rlpipe.errors import listing
from rlpipe.estimators.bayes.fit import POPULATION_LIMITS, SUBJECT_LIMITS, WARMUP
from rlpipe.numerics.multistart import default_starts
from rlpipe.reporting import fit, priors
from rlpipe.reporting.fit import posterior
from rlpipe.reporting.render.wording import Row, count, sentences
from rlpipe.reporting.view import View

RULES = {
    "quadrature": "Each subject's rule began as Gauss-Hermite and was refined, if need be to a sinh-stretched "
    "trapezoid grid, as the accuracy of the estimates required.",
    "importance": "The draws were scrambled Sobol points under a t distribution, their number raised for each subject "
    "as the accuracy of the estimates required.",
    "laplace": "The error of this approximation was not measured.",
}
_T = (
    "t quantiles for effects that vary by subject (or another group) or differ between its levels, with degrees of "
    "freedom counted in those levels{}, and normal quantiles for the others"
)
_WIDENED = " and the interval widened by the square root of levels over degrees of freedom"
# For each method: how it treats effects, and how spreads and correlations.
INTERVALS = {
    "auto": (f"are Wald intervals, with {_T.format(_WIDENED)}", "by profile likelihood"),
    "profile": (f"are by profile likelihood, with cut-offs from {_T.format('')}", "by profile likelihood"),
    "bootstrap": ("are percentiles of {n_boot:,} refits in a parametric bootstrap", "from the same bootstrap"),
    "wald": (
        "are Wald intervals with normal quantiles",
        "of the same form, with spreads on the log scale and correlations on Fisher's z",
    ),
}
SUBJECT_INTERVALS = {
    "auto": "are Wald intervals on the link scale, or profiles where an estimate was on a bound or undetermined",
    "wald": "are Wald intervals on the link scale",
    "profile": "are profiles of the function maximised",
}
LEARNERS = {
    "abc": "approximate Bayesian computation. Summaries of how choices followed earlier outcomes and choices were "
    "reduced by regression to one for each estimate, and the nearest simulations were kept and adjusted by local "
    "linear regression",
    "rnn": "a recurrent network (an LSTM) that read the choices and outcomes and gave a mixture of normal densities. "
    "It was trained on nine tenths of the simulations, and kept as it was when it did best on the rest",
}
ALONE = "Each subject was fitted alone, so that subject effects in the formulas played no part"
MEDIAN = "The population is described by the median of the subjects' estimates."


def described(view: View) -> str:
    if not _kinds(view):
        return "Nothing was estimated."
    separately = f"The data were fitted separately for each {listing(view.by)}." if view.by else ""
    return sentences(separately, METHODS[view.method](view))


def _kinds(view: View) -> list[str]:
    """That of each population quantity, from the fit or else from the recovery study."""
    table = next((name for name in ("estimates", "coverage") if name in view), None)
    return view[table].unique(["parameter", "term", "kind"])["kind"].to_list() if table else []


def _status(view: View) -> str:
    if "fits" not in view:
        return ""
    statuses = view["fits"]["status"]
    if len(statuses) == 1:
        return f"The fit's status was {statuses[0]}."
    return f"Of {len(statuses):,} fits, {(statuses == 'converged').sum():,} converged."


def _only_fit(view: View) -> Row | None:
    return view["fits"].row(0, named=True) if "fits" in view and len(view["fits"]) == 1 else None


def _hierarchical(view: View) -> str:
    about, method, kinds = view.about, view.about["integration"], _kinds(view)
    effects, spreads = INTERVALS[about["fit"]["intervals"]]
    penalty = f"penalised by priors ({priors.in_words(about)})" if about["priors"] else "with no prior"
    parts = [f"Estimates maximise the {'marginal likelihood' if 'sd' in kinds else 'likelihood'}, {penalty}."]
    parts.append("There were no random subject effects." if method == "none" else _integration(view))
    if about["n_shared_effects"]:
        around = "" if method == "none" else " around those integrals"
        parts.append(
            "Effects that subjects share, those of penalised splines and of groups not nested in subjects, were normal "
            f"and were integrated out by Laplace's approximation{around}."
        )
    parts += [_status(view), f"The 95% intervals of fixed effects {effects.format(**about['fit'])}."]
    if "sd" in kinds:
        parts.append(f"Those of {'spreads and correlations' if 'cor' in kinds else 'spreads'} are {spreads}.")
    if method != "none":
        parts.append(
            f"A subject's value is the posterior {'mode' if method == 'laplace' else 'mean'} of its linear predictor, "
            "averaged over its trials and put on the natural scale; its interval uses t quantiles on the link scale, "
            "and includes the uncertainty in the population's values."
        )
    return sentences(*parts)


def _integration(view: View) -> str:
    method, fitted = view.about["integration"], _only_fit(view)
    how = fit.integration(fitted) if fitted else fit.INTEGRATION[method]
    text = f"Subject effects were normal on the link scale, and were integrated out (Pinheiro & Bates, 1995) by {how}."
    text += f" {RULES[method]}"
    if fitted and fitted["loglik_error"] is not None:
        text += f" The integration error, judged by the last refinement, was {fit.integration_error(fitted)}."
    return text


def _alone(view: View) -> str:
    settings, aim = view.about["fit"], "by maximum likelihood"
    if view.method == "map":
        aim = f"at the mode of the posterior, with no Jacobian and these priors: {priors.in_words(view.about)}"
    n_terms = view["fits"].select(pl.max("n_par")).item() if "fits" in view else _kinds(view).count("fixed")
    text = (
        f"{ALONE}, {aim}. The search was by BFGS from {count(settings['starts'] or default_starts(n_terms), 'start')}, "
        "and where those ended differently, from further sets of starts until one gained nothing. The 95% intervals "
        f"{SUBJECT_INTERVALS[settings['intervals']]}. {MEDIAN}"
    )
    if "fits" not in view:
        return text
    fits = view["fits"]
    return (
        f"{text} Of {count(len(fits), 'fit')}, {(fits['status'] == 'converged').sum():,} converged and "
        f"{fits['at_bound'].count():,} had an estimate on a bound."
    )


def _em(view: View) -> str:
    return sentences(
        "Subjects' coefficients were normal on the link scale, with means and spreads estimated by "
        "expectation-maximisation (Huys et al., 2011). Each subject's posterior was taken as normal around its mode, "
        "which is their estimate, and the marginal likelihood is Laplace's approximation.",
        _status(view),
        "The 95% intervals are Wald intervals under the same approximation; those of subjects take the population as "
        "known.",
    )


def _bayes(view: View) -> str:
    settings = view.about["fit"]
    if fitted := _only_fit(view):
        chains = f"There were {posterior.chains(fitted)}; {posterior.mixed(fitted)}."
    else:
        warmup = settings["warmup"] or WARMUP
        chains = f"There were {settings['chains']} chains, with {warmup:,} warm-up iterations each."
    effects = ", with random effects normal on the link scale" if "sd" in _kinds(view) else ""
    limits = "an R-hat of at most {} and effective sample sizes of at least {}".format
    return sentences(
        f"The posterior was sampled by Hamiltonian Monte Carlo{effects}.",
        f"The priors{' of the first fit' if view.by else ''} were: {priors.in_words(view.about)}.",
        chains,
        _status(view),
        f"On split chains and ranks, convergence required {limits(*POPULATION_LIMITS)} for the population's "
        f"quantities, and {limits(*SUBJECT_LIMITS)} for subjects' values. Estimates are posterior means, with central "
        "95% credible intervals. A subject's value is its linear predictor, averaged over its trials and put on the "
        "natural scale, in each draw.",
    )


def _simulation_based(view: View) -> str:
    size = f"{view['fits']['n_sim'][0]:,} " if "fits" in view else ""
    return (
        f"{ALONE}, and without a likelihood, by {LEARNERS[view.method]}. The {size}simulations were shared equally "
        "among the subjects' own trials, and drew their values from these priors, cut off at the bounds: "
        f"{priors.in_words(view.about)}. Estimates are posterior medians, with central 95% intervals. {MEDIAN}"
    )


METHODS = {
    "hierarchical": _hierarchical,
    "mle": _alone,
    "map": _alone,
    "em": _em,
    "bayes": _bayes,
    "abc": _simulation_based,
    "rnn": _simulation_based,
}
