"""The trials that a simulation runs on, and the payoffs it meets there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np
import polars as pl

from rlpipe import config as settings
from rlpipe.config import Data, validated
from rlpipe.data import Needs, Table, Trials
from rlpipe.draws import uniform
from rlpipe.errors import InputError, suggest, under
from rlpipe.families.checks import usual_size
from rlpipe.model import Coded
from rlpipe.studies.factors import added_columns
from rlpipe.tasks import TASKS, Grid, Task

MAX_TRIALS = 50_000_000
SAME_SCALE = 3  # the factor by which a task's payoffs may differ in size from the data's


def make_task(config: settings.Task, observed: Trials | None = None) -> Task:
    """Beside data, a task must pay on their scale, or the fitted parameters would mean something else in it."""
    if config.name not in TASKS:
        raise InputError(f"there is no task '{config.name}'. {suggest(config.name, TASKS)}", ("task", "name"))
    kind, options = TASKS[config.name], dict(config.options)
    for key in ("groups", "covariates"):
        if observed and getattr(config, key) and not (config.n_trials or config.n_sessions):
            message = "this has no effect on the data's own trials. Remove it, or give `n_trials` to use the task's."
            raise InputError(message, ("task", key))
    if observed and "payoffs" in kind.model_fields and "payoffs" not in options and "reward" in observed.coded:
        amounts = observed.coded.filter("scored")["reward"].unique().sort().to_list()
        if len(amounts) != 2:
            raise InputError(
                f"this task pays two amounts, but the data hold {len(amounts)}, from {amounts[0]:g} to "
                f"{amounts[-1]:g}. Say what it should pay on that scale, as payoffs: [loss, win].",
                ("task",),
            )
        options["payoffs"] = amounts
    with under("task"):
        task = validated(kind, options)
        if observed:
            _check_beside(task, observed, trust_size=bool(config.options))
    return task


def _check_beside(task: Task, observed: Trials, *, trust_size: bool) -> None:
    schedule, scored = draw_schedule(task, observed, [0], 0), observed.coded["scored"]
    for role in sorted({"reward", "gain", "loss"} & observed.columns.keys()):
        offered = [payoff[0] for name, payoff in schedule.items() if name.startswith(f"{role}_")]
        # In a task of two stages, the later responses pick the payoff.
        later = [len(labels) for name, labels in observed.labels.items() if name != "choice"]
        _check_options(task, role, len(offered), prod(later or [len(observed.labels["choice"])]))
        paid = usual_size(pl.Series(np.concatenate(offered)).drop_nans())
        real = usual_size(observed.coded[role].filter(scored))
        if not trust_size and real and paid and not 1 / SAME_SCALE <= paid / real <= SAME_SCALE:
            raise InputError(
                f"this task's payoffs are about {paid:.3g} in size, but those in the data about {real:.3g}. Put it "
                f"on their scale with its options: {', '.join(type(task).model_fields)}."
            )


def _check_options(task: Task, role: str, n_offered: int, n_needed: int) -> None:
    if not n_offered:
        raise InputError(f"the {task.name} task has no `{role}`, which the model needs. Name another.", ("name",))
    if n_offered != n_needed:
        message = f"the {task.name} task pays {n_offered} options, but the model has {n_needed}. Name another."
        raise InputError(message, ("name",))


def task_table(
    task: Task, config: settings.Task, n_subjects: int | None, needs: Needs, observed: Trials | None = None
) -> tuple[Table, Data]:
    """The task's trials with placeholder responses. Subjects take their covariates from `observed`, in turn."""
    n_subjects = n_subjects or config.n_subjects or (count_subjects(observed) if observed else task.n_subjects)
    n_sessions, n_trials = config.n_sessions or 1, config.n_trials or task.n_trials
    check_size(n_subjects * n_sessions * n_trials)
    unit, session, position = np.indices((n_subjects, n_sessions, n_trials)).reshape(3, -1)
    covariates: dict[str, pl.Series] = {}
    grid = Grid(
        position,
        np.full_like(position, n_trials),
        lambda purpose: uniform(0, purpose, unit, session, position)[None],
        lambda role: [covariates[name] for name in _playing(role, task.roles())],
    )
    covariates |= {column.name: column for column in task.covariates(grid)}

    names = {"subject": "id", "session": "session", "trial": "trial"}
    names |= {role: str(observed.columns[role]) for role in names if observed and role in observed.columns}
    columns = {names["subject"]: unit + 1, names["session"]: session + 1, names["trial"]: position + 1}
    roles: dict[str, str | list[str]] = {
        **names,
        **task.roles(),
        **{role: role for role in (*needs.responses, *needs.measures)},
    }
    columns |= {role: np.ones_like(unit) for role in (*needs.responses, *needs.measures)}
    numbers = {"subject": unit, "session": session}
    if block_length := config.block_length or task.block_length:
        roles["block"], columns["block"] = "block", position // block_length + 1
        numbers["block"] = session * columns["block"].max() + position // block_length
    numbers["trial"] = session * n_trials + position
    paid = [f"{stem}{k}" for stem in ("pay", "gain", "loss") for k in range(1, 33)]
    taken = "subject", *columns, *covariates, *paid
    covariates |= {column.name: column for column in added_columns(config, numbers, taken)}
    schedule = task.schedule(grid)
    n_paid = max(map(len, schedule.values()))
    if needs.responses["choice"] is None:  # the number of options is then read from the choices
        columns["choice"] = np.arange(len(unit)) % n_paid + 1
    for role in needs.outcomes or schedule:
        payoffs = schedule.get(role, [])
        _check_options(task, role, len(payoffs), prod(needs.responses[name] or n_paid for name in needs.paid_by))
        roles[role] = [f"{'pay' if role == 'reward' else role}{k + 1}" for k in range(len(payoffs))]
        columns |= {name: payoff[0] for name, payoff in zip(roles[role], payoffs, strict=True)}
    frame = pl.DataFrame(columns | covariates)
    if observed:
        traits = _constant_within_subjects(observed).drop(frame.columns, strict=False)
        frame = frame.with_columns(column.gather(unit % traits.height) for column in traits)
        # The fit named its terms after the data's reference levels, which are alphabetical.
        as_text = [name for name, kind in observed.table.schema.items() if kind == pl.String and name in frame]
        frame = frame.with_columns(pl.col(as_text).cast(pl.String))
    return Table(frame, "", ()), Data.model_validate({"path": frame, "columns": roles})


def with_subjects(trials: Trials, count: int) -> Trials:
    """The trials of `count` subjects, made by taking the real ones in turn."""
    coded = trials.coded.with_row_index("_place")
    units = coded.filter("scored")["unit"].unique().sort()
    check_size(coded.height * count // len(units))
    turns = pl.DataFrame({"unit": units.gather(np.arange(count) % len(units)), "_new": np.arange(count)})
    coded = turns.join(coded, "unit").sort("_new", "_place")
    renumbered = coded.with_columns(
        unit="_new",
        subject=(pl.col("_new") + 1).cast(pl.String),
        sequence=pl.struct("_new", "sequence").rle_id(),
    ).cast({"sequence": pl.Int64})
    return replace(trials, table=trials.table[coded["_place"]], coded=renumbered.select(trials.coded.columns))


def draw_schedule(task: Task, trials: Trials, replicates: Sequence[int], seed: int) -> Coded:
    """The task's payoffs on these trials, under the names that `Trials.coded` gives them."""
    row = pl.int_range(pl.len())
    # A model that carries values across sessions still meets the task anew in each.
    session = (pl.col("trial").diff().over("sequence") <= 0).fill_null(True).cum_sum()
    unit, within_subject, position, length = trials.coded.with_columns(_session=session).select(
        "unit",
        row.over("unit").alias("row"),
        row.over("_session").alias("position"),
        pl.len().over("_session"),
    )
    keys = np.asarray(replicates)[:, None], unit.to_numpy(), within_subject.to_numpy()
    grid = Grid(
        position.to_numpy().astype(np.int64),
        length.to_numpy().astype(np.int64),
        lambda purpose: uniform(seed, f"task {purpose}", *keys),
        lambda role: [trials.column(name, ("task",)) for name in _playing(role, trials.columns)],
    )
    return {f"{role}_{k}": payoff for role, payoffs in task.schedule(grid).items() for k, payoff in enumerate(payoffs)}


def simulated_table(trials: Trials, simulated: Coded, index: int) -> pl.DataFrame:
    """One simulated data set in the data's own columns and labels."""
    columns = []
    for role, names in trials.columns.items():
        for k, name in enumerate([names] if isinstance(names, str) else names):
            if (key := role if isinstance(names, str) else f"{role}_{k}") in simulated:
                values = pl.Series(name, simulated[key][index], nan_to_null=True)
                if role in trials.labels:
                    values = pl.Series(name, trials.labels[role]).gather(values.cast(pl.Int64))
                columns.append(values)
    return trials.table.drop("_file", "_row", "_line", strict=False).with_columns(columns)


def count_subjects(trials: Trials) -> int:
    return trials.coded["unit"].filter(trials.coded["scored"]).n_unique()


def check_size(n_trials: int, limit: int = MAX_TRIALS) -> None:
    if n_trials > limit:
        raise InputError(f"that comes to {n_trials:,} simulated trials, and the limit is {limit:,}. Ask for fewer.")


def _playing(role: str, columns: Mapping[str, str | list[str]]) -> list[str]:
    names = columns.get(role, role)
    return [names] if isinstance(names, str) else names


def _constant_within_subjects(trials: Trials) -> pl.DataFrame:
    by_subject = trials.table.filter(trials.coded["scored"]).group_by(trials.columns["subject"], maintain_order=True)
    varies = by_subject.n_unique().drop(trials.columns["subject"]).max()
    return by_subject.first().select(column.name for column in varies if column[0] == 1)
