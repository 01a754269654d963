"""The methods paragraph: exactly what was run, in words that a paper can use."""

from rlpipe.estimators import ESTIMATORS
from rlpipe.estimators.multistart import default_starts
from rlpipe.reporting import fit, posterior, priors, recovery, replay, simulation_based, study
from rlpipe.reporting.blocks import Block, Facts, Note
from rlpipe.reporting.view import View
from rlpipe.reporting.wording import Row, count, listing, settings

REFERENCES = {
    "Huys et al., 2011": "Huys, Q. J. M., Cools, R., Gölzer, M., Friedel, E., Heinz, A., Dolan, R. J., & Dayan, P. "
    "(2011). Disentangling the roles of approach, activation and valence in instrumental and Pavlovian responding. "
    "PLoS Computational Biology, 7, e1002028.",
    "Morris et al., 2019": "Morris, T. P., White, I. R., & Crowther, M. J. (2019). Using simulation studies to "
    "evaluate statistical methods. Statistics in Medicine, 38, 2074-2102.",
    "Palminteri et al., 2017": "Palminteri, S., Wyart, V., & Koechlin, E. (2017). The importance of falsification in "
    "computational cognitive modeling. Trends in Cognitive Sciences, 21, 425-433.",
    "Pinheiro & Bates, 1995": "Pinheiro, J. C., & Bates, D. M. (1995). Approximations to the log-likelihood function "
    "in the nonlinear mixed-effects model. Journal of Computational and Graphical Statistics, 4, 12-35.",
    "Rigoux et al., 2014": "Rigoux, L., Stephan, K. E., Friston, K. J., & Daunizeau, J. (2014). Bayesian model "
    "selection for group studies - revisited. NeuroImage, 84, 971-985.",
    "Stephan et al., 2009": "Stephan, K. E., Penny, W. D., Daunizeau, J., Moran, R. J., & Friston, K. J. (2009). "
    "Bayesian model selection for group studies. NeuroImage, 46, 1004-1017.",
    "Stram & Lee, 1994": "Stram, D. O., & Lee, J. W. (1994). Variance components testing in the longitudinal mixed "
    "effects model. Biometrics, 50, 1171-1177.",
    "Wilson, 1927": "Wilson, E. B. (1927). Probable inference, the law of succession, and statistical inference. "
    "Journal of the American Statistical Association, 22, 209-212.",
    "Wilson & Collins, 2019": "Wilson, R. C., & Collins, A. G. E. (2019). Ten simple rules for the computational "
    "modeling of behavioral data. eLife, 8, e49547.",
}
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


def paragraph(view: View) -> str:
    parts = [_data(view), _model(view.about), _estimation(view)]
    parts += [_replay(view)] if "replay" in view else []
    parts += [_one_step(view)] if "one_step" in view else []
    parts += [_recovery(pair) for pair in view.pairs if not pair.is_crossed]
    return " ".join(
        [*parts, f"The analysis used rlpipe {view.run['versions']['rlpipe']}, with seed {view.run['seed']}."]
    )


def provenance(run: Row, paragraphs: list[str]) -> list[Block]:
    """The works that the paragraphs cite, and what it takes to repeat the run."""
    facts = {
        "Versions": ", ".join(f"{package} {version}" for package, version in run["versions"].items()),
        "Run on": f"{run['device']}, {run['engine']} engine",
        "Seed": str(run["seed"]),
    }
    facts |= {"Data hash": run["data_hash"]} if run["data_hash"] else {}
    cited = [Note(full, "aside") for key, full in REFERENCES.items() if any(key in text for text in paragraphs)]
    return [*cited, Facts(facts)]


def _data(view: View) -> str:
    about = view.about
    size = f"{count(about['n_scored'], 'scored trial')} from {count(about['n_subjects'], 'subject')}"
    text = f"The data were {size}, in {count(about['n_sessions'], 'session')}"
    if view.run["simulated"]:
        if "fits" not in view:
            return f"All data were simulated, on the {_task(view)}."
        return f"{text}, all {study.data_source(view.run)}."
    unscored = about["n_trials"] - about["n_scored"]
    return text + (f"; {count(unscored, 'trial')} missed or skipped did not count." if unscored else ".")


def _model(about: Row) -> str:
    forms = "; ".join(
        f"{name} ({form['meaning']}) {study.formula(form)}" + (f", {form['link']} link" if "link" in form else "")
        for name, form in about["parameters"].items()
    )
    family = about["family"] + (f" ({settings(about['options'])})" if about["options"] else "")
    family += f", after {about['citation']}" if about["citation"] else ""
    values = "restarting in each session" if "session" in about["columns"] else "carried over all of a subject's trials"
    values += f" and kept apart for each {about['columns']['context']}" if "context" in about["columns"] else ""
    return f"The model was {family}, with values {values}. Its parameters were: {forms}."


def _estimation(view: View) -> str:
    table = next((name for name in ("estimates", "coverage") if name in view), None)
    if table is None:
        return "Nothing was estimated."
    quantities = view[table].unique(["parameter", "term", "kind"], maintain_order=True)
    separately = f"The data were fitted separately for each {listing(view.by)}. " if view.by else ""
    return separately + ESTIMATION[view.method](view, quantities["kind"].to_list())


def _alone(view: View, kinds: list[str]) -> str:
    aim = "by maximum likelihood"
    if view.method == "map":
        aim = f"at the mode of the posterior, with no Jacobian and these priors: {priors.in_words(view.about)}"
    n_terms = view["fits"]["n_par"][0] if "fits" in view else kinds.count("fixed")
    text = (
        f"Each subject was fitted alone, so that subject effects in the formulas played no part, {aim}. The search "
        f"was by BFGS from {count(view.about['fit']['starts'] or default_starts(n_terms), 'start')}, and where those "
        "ended differently, from further sets of starts until one gained nothing. The 95% intervals "
        f"{SUBJECT_INTERVALS[view.about['fit']['intervals']]}. The population is described by the median of the "
        "subjects' estimates."
    )
    if "fits" not in view:
        return text
    fits = view["fits"]
    return (
        f"{text} Of {count(len(fits), 'fit')}, {(fits['status'] == 'converged').sum():,} converged and "
        f"{fits['at_bound'].count():,} had an estimate on a bound."
    )


def _em(view: View, kinds: list[str]) -> str:
    return (
        "Subjects' coefficients were normal on the link scale, with means and spreads estimated by "
        "expectation-maximisation (Huys et al., 2011). Each subject's posterior was taken as normal around its mode, "
        f"which is their estimate, and the marginal likelihood is Laplace's approximation.{_status(view)} The 95% "
        "intervals are Wald intervals under the same approximation; those of subjects take the population as known."
    )


def _status(view: View) -> str:
    if "fits" not in view:
        return ""
    statuses = view["fits"]["status"]
    if len(statuses) == 1:
        return f" The fit's status was {statuses[0]}."
    return f" Of {len(statuses):,} fits, {(statuses == 'converged').sum():,} converged."


def _hierarchical(view: View, kinds: list[str]) -> str:
    about, method = view.about, view.about["integration"]
    effects, spreads = INTERVALS[about["fit"]["intervals"]]
    penalty = f"penalised by priors ({priors.in_words(about)})" if about["priors"] else "with no prior"
    parts = [f"Estimates maximise the {'marginal ' * ('sd' in kinds)}likelihood, {penalty}."]
    parts.append("There were no random subject effects." if method == "none" else _integration(view))
    if about["n_shared_effects"]:
        parts.append(
            "Effects that subjects share, those of penalised splines and of groups not nested in subjects, were normal "
            f"and were integrated out by Laplace's approximation{' around those integrals' * (method != 'none')}."
        )
    parts += [_status(view).strip(), f"The 95% intervals of fixed effects {effects.format(**about['fit'])}."]
    if "sd" in kinds:
        parts.append(f"Those of {listing(['spreads', *['correlations'] * ('cor' in kinds)])} are {spreads}.")
    if method != "none":
        parts.append(
            f"A subject's value is the posterior {'mode' if method == 'laplace' else 'mean'} of its linear predictor, "
            "averaged over its trials and put on the natural scale; its interval uses t quantiles on the link scale, "
            "and includes the uncertainty in the population's values."
        )
    return " ".join(filter(None, parts))


def _integration(view: View) -> str:
    method = view.about["integration"]
    fitted = view["fits"].row(0, named=True) if "fits" in view and not view.by else None
    how = fit.integration(fitted) if fitted else fit.INTEGRATION[method]
    text = f"Subject effects were normal on the link scale, and were integrated out (Pinheiro & Bates, 1995) by {how}."
    text += f" {RULES[method]}"
    if fitted and fitted["loglik_error"] is not None:
        text += f" The integration error, judged by the last refinement, was {fit.integration_error(fitted)}."
    return text


ESTIMATION = {
    "hierarchical": _hierarchical,
    "mle": _alone,
    "map": _alone,
    "em": _em,
    "bayes": posterior.method,
    "abc": simulation_based.method,
    "rnn": simulation_based.method,
}


def _replay(view: View) -> str:
    lacking = view.config["task"] and not view.run["simulated"]
    return (
        f"To check the fit (Palminteri et al., 2017), the subjects' trials were simulated "
        f"{count(view.config['simulate']['n_sim'], 'time')}, each simulation making its own choices. {_players(view)}"
    ) + (f" Where the data gave no payoff schedule, it came from the {_task(view)}." if lacking else "")


def _one_step(view: View) -> str:
    return (
        "The data gave no payoff schedule, so the fit was checked one step ahead: each trial's response was drawn "
        f"{count(replay.n_simulations(view['one_step']), 'time')} after the subject's real earlier trials. "
        f"{_players(view)}"
    )


def _players(view: View) -> str:
    if view.alone or view.about["integration"] == "none":
        return "Subjects played at their estimates."
    return (
        "Each time, every subject's effects were drawn from a normal approximation to their posterior, with the "
        "population held at its estimates."
    )


def _recovery(pair: View) -> str:
    asked, generating = pair.config["recovery"], pair.generating
    design = f"new payoffs from the {_task(pair)}" if pair.config["task"] else "the trials and payoffs of the data"
    stated = pair.config["models"][generating]["truth"]
    truth = "the family's typical values" if pair.run["simulated"] else "the fitted population values"
    if not pair.run["simulated"] and ESTIMATORS[pair.run["models"][generating]["fit"]["method"]].alone:
        truth = "the subjects' estimates, drawn with replacement"
    if stated:
        given = [f"{name} {_truth(own)}" for name, own in stated.items()]
        given += [f"{a} and {b} correlated at {r:g}" for a, b, r in pair.config["models"][generating]["truth_cor"]]
        free = [name for name, form in pair.run["models"][generating]["parameters"].items() if "formula" in form]
        truth = f"stated truths ({'; '.join(given)})" + f", and otherwise {truth}" * bool(set(free) - set(stated))
    size = f"of {count(recovery.n_subjects(pair), 'new subject')} " if "n_subjects" not in pair.swept else ""
    swept = " for each combination of " + "; ".join(
        f"{k} {listing([f'{x:g}' for x in asked['sweep'][k]])}" for k in pair.swept
    )
    n_fits, n_failed = recovery.count_fits(pair)
    failed = f"the {n_fits - n_failed:,} of {count(n_fits, 'fit')} that converged"
    return (
        f"For parameter recovery (Wilson & Collins, 2019), {count(asked['n_rep'], 'data set')} {size}"
        f"{'was' if asked['n_rep'] == 1 else 'were'} simulated{swept * bool(pair.swept)}"
        f"{f' by the model {generating}' * (generating != pair.name)} from {truth}, with {design}, and each was fitted "
        f"as above. Bias and coverage are over {failed if n_failed else 'all fits, as all converged'}, with Monte "
        "Carlo standard errors (Morris et al., 2019) and score intervals (Wilson, 1927)."
    )


def _truth(given: Row) -> str:
    parts = [f"from {given['distribution']} within its bounds"] if given["distribution"] else []
    parts += [f"{label}{given[key]:g}" for key, label in (("value", ""), ("sd", "SD ")) if given[key] is not None]
    parts += [f"effect of {term} {size:g}" for term, size in given["effects"].items()]
    return ", ".join(parts + [f"SD of {term} {size:g}" for term, size in given["spreads"].items()])


def _task(view: View) -> str:
    task = view.config["task"]
    given = {key: task[key] for key in ("n_trials", "n_sessions") if task[key]} | task["options"]
    if view.run["simulated"]:
        given = {"n_trials": view.about["n_trials"] // view.about["n_sessions"]} | given
    return f"{task['name']} task" + (f" ({settings(given)})" if given else "")
