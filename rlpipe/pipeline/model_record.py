"""What was understood of each model and its trials, for run.json, the terminal and the report."""

from typing import Any

from rlpipe.config import Config
from rlpipe.config.fields import listed
from rlpipe.data.names import matching
from rlpipe.design.copies import count_subjects
from rlpipe.estimators import ESTIMATORS, choose_integration
from rlpipe.model import Free, Model, Spec
from rlpipe.pipeline.reading import describe_reading


def describe(config: Config, name: str, model: Model, first_part: Model) -> dict[str, Any]:
    """`first_part` is what the estimator is handed first: the model itself, unless `fit.by` splits it."""
    family, trials, coded = model.spec.family, model.trials, model.trials.coded
    missed = coded.filter("missed").group_by("subject", maintain_order=True).len()
    paid, settings, predictors = coded.filter(trials.paid), config.fit_of(name), model.predictors
    named, estimator = config.models[name].parameters, ESTIMATORS[settings.method]
    return {
        "family": family.name,
        "description": family.description,
        "citation": family.citation,
        "options": model.spec.options.model_dump(mode="json"),
        "fit": settings.model_dump(mode="json"),
        "parameters": {own: _parameter(model.spec, own, own in named) for own in model.spec.parameters},
        "statuses": [status._asdict() for status in estimator.statuses],
        "priors": estimator.priors(first_part, settings),
        "integration": choose_integration(first_part, settings),
        "n_shared_effects": len(predictors.shared_terms),
        "columns": trials.columns,
        "labels": {role: list(map(str, labels)) for role, labels in trials.labels.items()},
        "payoffs": {role: [paid[role].min(), paid[role].max()] for role in family.outcomes},
        "n_subjects": count_subjects(trials),
        "n_subjects_unscored": coded["unit"].n_unique() - count_subjects(trials),
        "n_sessions": coded["sequence"].n_unique(),
        "n_trials": coded.height,
        "n_scored": model.n_obs,
        "n_missed": int(coded["missed"].sum()),
        "missed_by_subject": dict(missed.iter_rows()),
        **_kinds(model),
        **describe_reading(model),
    }


def _kinds(model: Model) -> dict[str, Any]:
    """How many trials there are of each kind that the data name, and what the model makes of them."""
    kinds, played, learner = model.trials.kinds, model.trials.coded.filter("played"), model.learner("likelihood")
    about: dict[str, Any] = {}
    if kinds.forced:
        about["n_forced"] = int((~played["scored"]).sum())
    if kinds.feedback:
        about |= {"n_without_feedback": int((~played["with_feedback"]).sum()), "held_without_feedback": learner.held}
    if kinds.forgone:
        is_read = "with_forgone" in learner.named("coded") or any(map(model.layout.payoff_named, learner.named("data")))
        is_read |= any(matching(name, listed(model.trials.columns["forgone"])) for name in learner.named("data"))
        about |= {"n_forgone": int(played["with_forgone"].sum()), "reads_forgone": is_read}
    if kinds.sometimes_blank:
        about["n_blank"] = {role: played.filter("scored")[role].null_count() for role in kinds.sometimes_blank}
    return about


def _parameter(spec: Spec, name: str, named_in_config: bool) -> dict[str, Any]:
    declared, form = spec.family.parameters[name], spec.parameters[name]
    about = {"meaning": declared.meaning}
    if isinstance(form, Free):
        return about | {"formula": form.formula.text, "link": str(form.link)}
    why = {"why_fixed": declared.why_fixed} if declared.why_fixed and not named_in_config else {}
    return about | {"tied_to" if isinstance(form, str) else "fixed_at": form} | why
