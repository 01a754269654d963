"""The questions that a run answers for each model."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rlpipe.reporting import fit, replay
from rlpipe.reporting.recovery import sweep
from rlpipe.reporting.render.blocks import Note, Verdict
from rlpipe.reporting.view import View


class Question(NamedTuple):
    text: str
    stage: str
    table: str
    verdict: Callable[[View], Verdict]


CONVERGED = Question("Did the fit converge?", "fit", "fits", fit.verdict)
REPRODUCES = Question("Does it reproduce the behaviour?", "simulate", "replay", replay.verdict)
RECOVERS = Question("Do the parameters recover?", "recovery", "statuses", sweep.verdict)
ONE_STEP = Question("Does it predict the next choice?", "fit", "one_step", partial(replay.verdict, table="one_step"))
"""Asked only of data that cannot be replayed."""
QUESTIONS = (CONVERGED, ONE_STEP, REPRODUCES, RECOVERS)


def answers(stage: str, view: View) -> list[Note]:
    asked = (question for question in QUESTIONS if question.stage == stage and question.table in view)
    return [question.verdict(view).to(question.text) for question in asked]
