"""The methods paragraph: exactly what was run, in words that a paper can use."""

from collections.abc import Collection

import polars as pl

from rlpipe.errors import listing
from rlpipe.estimators import ESTIMATORS
from rlpipe.estimators.methods.base import Account
from rlpipe.formula import parse_formula
from rlpipe.reporting import priors, recovery, replay, study
from rlpipe.reporting.render.blocks import Block, Facts, Note
from rlpipe.reporting.view import View
from rlpipe.wording import Row, count, sentences, settings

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


def paragraph(view: View) -> str:
    return sentences(
        _data(view),
        _model(view.about),
        _estimation(view),
        _replay(view) if "replay" in view else "",
        _one_step(view) if "one_step" in view else "",
        *(_recovery(pair) for pair in view.pairs if not pair.is_crossed),
        f"The analysis used rlpipe {view.run['versions']['rlpipe']}, with seed {view.run['seed']}.",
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
    forced, unpaid = about.get("n_forced", 0), about.get("n_without_feedback", 0)
    unscored = about["n_trials"] - about["n_scored"] - forced
    text += f"; {count(unscored, 'trial')} missed or skipped did not count." if unscored else "."
    text += f" The model learned from {count(forced, 'forced trial')}, which it did not score." if forced else ""
    return text + (f" There was no outcome to learn from on {count(unpaid, 'trial')}." if unpaid else "")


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
    if not table:
        return "Nothing was estimated."
    kinds = view[table].unique(["parameter", "term", "kind"])["kind"].to_list()
    fits = view["fits"] if "fits" in view else pl.DataFrame()
    account = Account(view.about, fits, kinds, priors.in_words(view.about))
    separately = f"The data were fitted separately for each {listing(view.by)}." if view.by else ""
    return sentences(separately, view.estimator.describe(account))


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
    return "Each time, every subject's effects were drawn from their posterior."


def _recovery(pair: View) -> str:
    asked = pair.config["recovery"]
    simulated = count(asked["n_rep"], "data set")
    if "n_subjects" not in pair.swept:
        simulated += f" of {count(recovery.n_subjects(pair), 'new subject')}"
    simulated += " was simulated" if asked["n_rep"] == 1 else " were simulated"
    if swept := [f"{name} {listing([f'{x:g}' for x in asked['sweep'][name]])}" for name in pair.swept]:
        simulated += f" for each combination of {'; '.join(swept)}"
    if pair.generating != pair.name:
        simulated += f" by the model {pair.generating}"
    design = "the trials and payoffs of the data"
    if pair.config["task"]:
        design = f"new payoffs from the {_task(pair, without=pair.swept)}"
    n_fits, n_failed = recovery.count_fits(pair)
    used = "all fits, as all converged"
    if n_failed:
        used = f"the {n_fits - n_failed:,} of {count(n_fits, 'fit')} that converged"
    return (
        f"For parameter recovery (Wilson & Collins, 2019), {simulated} from {_truths(pair)}, with {design}, and each "
        f"was fitted as above. Bias and coverage are over {used}, with Monte Carlo standard errors "
        "(Morris et al., 2019) and score intervals (Wilson, 1927)."
    )


def _truths(pair: View) -> str:
    config, about = pair.config["models"][pair.generating], pair.run["models"][pair.generating]
    if pair.run["simulated"]:
        default = "the family's typical values"
    elif ESTIMATORS[about["fit"]["method"]].alone:
        default = "the subjects' estimates, drawn with replacement"
    else:
        default = "the fitted population values"
    given = [f"{name} {_truth(own)}" for name, own in config["truth"].items()]
    given += [f"{a} and {b} correlated at {r:g}" for a, b, r in config["truth_cor"]]
    if not given:
        return default
    formulas = {name: form["formula"] for name, form in about["parameters"].items() if "formula" in form}
    whole = all(name in config["truth"] and _is_whole(config["truth"][name], text) for name, text in formulas.items())
    return f"stated truths ({'; '.join(given)})" + ("" if whole else f", and otherwise {default}")


def _is_whole(truth: Row, formula: str) -> bool:
    """Whether it leaves no value or spread to a default."""
    lacks_spread = truth["sd"] is None and parse_formula(formula).random
    return bool(truth["distribution"]) or (truth["value"] is not None and not lacks_spread)


def _truth(given: Row) -> str:
    parts = [f"from {given['distribution']} within its bounds"] if given["distribution"] else []
    parts += [f"{label}{given[key]:g}" for key, label in (("value", ""), ("sd", "SD ")) if given[key] is not None]
    parts += [f"effect of {term} {size:g}" for term, size in given["effects"].items()]
    return ", ".join(parts + [f"SD of {term} {size:g}" for term, size in given["spreads"].items()])


def _task(view: View, without: Collection[str] = ()) -> str:
    task, about = view.config["task"], view.about
    given = {key: task[key] for key in ("n_trials", "n_sessions")} | task["options"]
    if view.run["simulated"] and not task["trials"]:
        # Not by the model's own count of sessions, as it may carry its values across them.
        given["n_trials"] = about["n_trials"] // (about["n_subjects"] * (task["n_sessions"] or 1))
    text = settings({key: value for key, value in given.items() if key not in without})
    return f"{task['name']} task" + (f" ({text})" if text else "")
