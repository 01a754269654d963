"""The task that a config names, checked against any data beside it."""

from math import prod

import numpy as np
import polars as pl

from rlpipe.config import TaskConfig, validated
from rlpipe.data import Trials
from rlpipe.design.schedule import draw_schedule
from rlpipe.errors import InputError, suggest, under
from rlpipe.families.checks import received, usual_size
from rlpipe.tasks import TASKS, Task

SAME_SCALE = 3  # the factor by which a task's payoffs may differ in size from the data's


def make_task(config: TaskConfig, observed: Trials | None = None) -> Task:
    """Beside data, a task must pay on their scale, or the fitted parameters would mean something else in it."""
    if config.name not in TASKS:
        raise InputError(f"there is no task '{config.name}'. {suggest(config.name, TASKS)}", ("task", "name"))
    kind, options = TASKS[config.name], dict(config.options)
    if config.trials and (config.n_trials or config.n_sessions):
        message = "this table says how many trials there are. Remove it, or `n_trials` and `n_sessions`."
        raise InputError(message, ("task", "trials"))
    for key in ("groups", "covariates", "block_length"):
        if observed and getattr(config, key) and not config.lays_out_trials:
            message = "this has no effect on the data's own trials. Remove it, or give `n_trials` to use the task's."
            raise InputError(message, ("task", key))
    needs_amounts = "payoffs" in kind.model_fields and options.keys().isdisjoint({"payoffs", "means"})
    if observed and needs_amounts and "reward" in observed.coded:
        amounts = received(observed).unique().sort().to_list()
        if len(amounts) != 2:
            raise InputError(
                f"this task pays two amounts, but the data hold {len(amounts)}, from {amounts[0]:g} to "
                f"{amounts[-1]:g}. Say what it should pay on that scale, as payoffs: [loss, win].",
                ("task",),
            )
        options["payoffs"] = amounts
    with under("task"):
        task = validated(kind, options)
        task._session_column = config.session_column
        if observed:
            _check_beside(task, observed, trust_size=bool(config.options))
    return task


def _check_beside(task: Task, observed: Trials, *, trust_size: bool) -> None:
    schedule = draw_schedule(task, observed, [0], 0)
    for role in sorted({"reward", "gain", "loss"} & observed.columns.keys()):
        offered = [payoff[0] for name, payoff in schedule.items() if name.startswith(f"{role}_")]
        # In a task of two stages, the later responses pick the payoff.
        later = [len(labels) for name, labels in observed.labels.items() if name != "choice"]
        check_options(task, role, len(offered), prod(later or [len(observed.labels["choice"])]))
        paid = usual_size(pl.Series(np.concatenate(offered)).drop_nans())
        real = usual_size(received(observed, role))
        if not trust_size and real and paid and not 1 / SAME_SCALE <= paid / real <= SAME_SCALE:
            raise InputError(
                f"this task's payoffs are about {paid:.3g} in size, but those in the data about {real:.3g}. Put it "
                f"on their scale with its options: {', '.join(type(task).model_fields)}."
            )


def check_options(task: Task, role: str, n_offered: int, n_needed: int) -> None:
    if not n_offered:
        raise InputError(f"the {task.name} task has no `{role}`, which the model needs. Name another.", ("name",))
    if n_offered != n_needed:
        message = f"the {task.name} task pays {n_offered} options, but the model has {n_needed}. Name another."
        raise InputError(message, ("name",))
