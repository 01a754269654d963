"""Check a fit where no one can say what another choice would have paid: each trial is drawn after the real ones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import wraps

import numpy as np

from rlpipe.draws import uniform
from rlpipe.families import Family, Trial
from rlpipe.families.base import State, Values
from rlpipe.families.trial import imagine
from rlpipe.model import Model
from rlpipe.studies.fit.tables import Tables
from rlpipe.studies.replay.behaviour import Behaviour
from rlpipe.studies.replay.free_play import Fitted, against_data, batches

N_SIM = 100
PREFIX = "drawn "


def one_step_tables(fitted: Fitted, by: Sequence[str], seed: int) -> Tables:
    """`one_step`, with the columns of `replay`. There is none if the responses do not tell what was learned."""
    model = fitted.model
    if model.why_no_likelihood:
        return {}
    behaviour = Behaviour(model, by, one_step=True)
    drawing = Model(replace(model.spec, family=_drawing(model.spec.family)), model.trials, model.backend)
    learner, height, summaries = drawing.learner("trace"), model.trials.coded.height, []
    for sims in batches(model, N_SIM):
        keys = np.asarray(sims)[:, None], np.arange(height)
        draws = {name: uniform(seed, f"one step {name}", *keys) for source, name in learner.columns if source == "draw"}
        outputs = drawing.run("trace", fitted.draw(sims, seed), draws)
        drawn = {name.removeprefix(PREFIX): own for name, own in outputs.items() if name.startswith(PREFIX)}
        summaries.append(behaviour.summarise(drawn))
    return {"one_step": against_data(behaviour, summaries)}


def _drawing(family: Family) -> Family:
    """The same family, whose trace also holds the responses that it would draw on each trial."""

    @wraps(family.step)
    def step(s: State, p: Values, trial: Trial) -> None:
        imagined = imagine(trial)
        family.step(type(s)(**{name: value.clone() for name, value in vars(s).items()}), p, imagined)
        family.step(s, p, trial)
        trial.records = {PREFIX + role: value for role, value in imagined.responses.items()}

    return replace(family, step=step)
