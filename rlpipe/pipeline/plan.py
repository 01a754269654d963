"""Decide which stages to run: those asked for, and those that they need which are missing or stale."""

import hashlib
import json
from collections.abc import Collection, Mapping
from importlib.metadata import version
from typing import Any

from rlpipe.config import STAGES, Config, Stage
from rlpipe.data import Trials
from rlpipe.errors import InputError, suggest, under
from rlpipe.estimators import ESTIMATORS
from rlpipe.families.loading import REFERENCE, digest
from rlpipe.pipeline.replicates.cases import RecoveryPlan
from rlpipe.pipeline.replicates.workers import code_digest
from rlpipe.pipeline.study import Study
from rlpipe.studies.copies import check_size
from rlpipe.studies.splits import split_trials

MAX_SIMULATED_ROWS = 1_000_000_000


def check_stages(
    study: Study, recovery: RecoveryPlan, asked: Collection[Stage] | None
) -> tuple[list[Stage], dict[str, str]]:
    """The stages to run, and why others are skipped. With `asked` None, all that the data allow."""
    config = study.config
    reasons = {}
    if reason := study.why_not_simulated():
        reasons = dict.fromkeys(("simulate", "recovery"), reason)
    elif not any(spec.free for spec in study.specs.values()):
        reasons = {"recovery": "every parameter is fixed, so there is nothing to recover. Give one a formula."}
    for stage in (stage for stage in asked or () if stage in reasons):
        raise InputError(f"cannot run {stage}: {reasons[stage]}", ("stages",) if asked is config.stages else ("data",))
    stages = [stage for stage in STAGES if stage in (asked or STAGES) and stage not in reasons]

    # Validation alone stands for a whole run, so it looks at all the config's stages.
    checked = set(config.stages or STAGES) - reasons.keys() if stages == ["validate"] else stages
    for name, model in study.models.items():
        if model.why_no_likelihood and not ESTIMATORS[config.fit_of(name).method].simulates:
            raise InputError(model.why_no_likelihood, ("models", name))
        split_trials(model.trials, config.simulate.by or ())
        check_subjects(config, model.trials)
        if "simulate" in checked:
            study.task_for(name)
            with under("simulate", "n_sim"):
                check_size(config.simulate.n_sim * model.trials.coded.height, MAX_SIMULATED_ROWS)
    if "recovery" in checked and not any(config.fit_of(name).by for name in study.models):
        recovery.cases(None)
    return stages, reasons


def check_subjects(config: Config, trials: Trials) -> None:
    subjects = trials.coded["subject"].unique(maintain_order=True).to_list()
    for name in (name for name in config.report.subjects or () if name not in subjects):
        message = f"there is no subject '{name}'. {suggest(name, subjects)} Put a label such as 007 in quotes."
        raise InputError(message, ("report", "subjects"))


def with_prerequisites(
    study: Study, recovery: RecoveryPlan, stages: list[Stage], earlier: Collection[str], fresh: Collection[str]
) -> list[Stage]:
    needed: set[str] = set()
    if "report" in stages:
        listed = study.config.stages or STAGES
        needed |= {"fit" if "fit" in listed or "recovery" not in listed else "recovery", *earlier}
    wanted = {*stages, *needed}
    if "simulate" in wanted or ("recovery" in wanted and recovery.needs_fit):
        needed.add("fit")
    return [stage for stage in STAGES if stage in stages or stage in needed - set(fresh)]


def fingerprints(study: Study) -> dict[str, str]:
    """For each stage, and for recovery's single replicates, a hash of everything that its results depend on."""
    config = study.config.resolved()
    truth = {name: [model.pop("truth"), model.pop("truth_cor")] for name, model in config["models"].items()}
    for name, model in config["models"].items():
        model |= _with_code({"family": study.config.models[name].family, "options": model["options"]}, study)
    if study.task_digest:
        config["task"]["trials"] = [_without_paths(config["task"]["trials"]), study.task_digest]
    drawn = [config["task"], config["seed"]]
    source = [_without_paths(config["data"]), study.table.digest] if config["data"] else [drawn, truth]
    paid = drawn if any(model.payoffs for model in study.models.values()) else None
    fit = [version("rlpipe"), source, paid, list(config["models"].items()), config["fit"]]
    replicate = [
        fit,
        drawn,
        truth,
        config["compare"],
        {**config["recovery"], "n_rep": None, "require": None, "replay": None},
    ]
    inputs = {
        "fit": [fit, [config["simulate"]["by"], config["seed"]] if study.checked_one_step else None],
        "simulate": [fit, drawn, config["simulate"]],
        "recovery": [replicate, config["recovery"], config["recovery"]["replay"] and config["simulate"]],
        "replicates": [replicate, code_digest()],
    }
    return {stage: fingerprint(parts) for stage, parts in inputs.items()}


def fingerprint(parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def _with_code(value: Any, study: Study) -> Any:
    """The content of each of the user's Python files stands for its path."""
    if isinstance(value, dict):
        return {key: _with_code(entry, study) for key, entry in value.items()}
    return digest(value, study.config.folder) if isinstance(value, str) and REFERENCE.fullmatch(value) else value


def _without_paths(data: Mapping[str, Any]) -> dict[str, Any]:
    """The digest stands for the files, so results stay fresh when their project is moved."""
    return {**data, "path": None, "join": [{**join, "path": None} for join in data["join"]]}
