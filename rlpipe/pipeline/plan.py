"""Decide which stages to run: those asked for, and those that they need which are missing or stale."""

from collections.abc import Collection

import polars as pl

from rlpipe.config import STAGES, Config, Stage
from rlpipe.config.fields import MAX_COUNT
from rlpipe.design.copies import check_size
from rlpipe.errors import InputError, suggest, under
from rlpipe.estimators import ESTIMATORS
from rlpipe.pipeline.replicates.cases import RecoveryPlan
from rlpipe.pipeline.study import Study
from rlpipe.studies.replay.splits import split_trials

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
        groups, _ = split_trials(model.trials, config.simulate.by or ())
        check_subjects(config, model.trials.coded["subject"])
        if "simulate" in checked:
            study.task_for(name)
            with under("simulate", "n_sim"):
                check_size(config.simulate.n_sim * model.trials.coded.height, MAX_SIMULATED_ROWS)
                if config.simulate.n_sim * len(groups) > MAX_COUNT:  # the bands need each summary of each simulation
                    raise InputError(f"{len(groups):,} groups allow at most {MAX_COUNT // len(groups):,} simulations.")
    if "recovery" in checked and not any(config.fit_of(name).by for name in study.models):
        recovery.cases(None)
    return stages, reasons


def check_subjects(config: Config, labels: pl.Series) -> None:
    subjects = labels.unique(maintain_order=True).to_list()
    for name in (name for name in config.report.subjects or () if name not in subjects):
        message = f"there is no subject '{name}'. {suggest(name, subjects)} Put a label such as 007 in quotes."
        raise InputError(message, ("report", "subjects"))


def with_prerequisites(
    study: Study, recovery: RecoveryPlan, stages: list[Stage], fresh: Collection[str]
) -> list[Stage]:
    needed: set[str] = set()
    if "report" in stages:
        listed = study.config.stages or STAGES
        needed.add("fit" if "fit" in listed or "recovery" not in listed else "recovery")
    wanted = {*stages, *needed}
    if "simulate" in wanted or ("recovery" in wanted and recovery.needs_fit):
        needed.add("fit")
    return [stage for stage in STAGES if stage in stages or stage in needed - set(fresh)]
