"""The questions that a run answers, in the order in which a reader should ask them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rlpipe.reporting import fit, replay, sweep
from rlpipe.reporting.blocks import Note, Verdict
from rlpipe.reporting.view import View


class Question(NamedTuple):
    text: str
    stage: str
    table: str
    verdict: Callable[[View], Verdict]


QUESTIONS = (
    Question("Did the fit converge?", "fit", "fits", fit.verdict),
    Question("Does it reproduce the behaviour?", "simulate", "replay", replay.verdict),
    Question("Do the parameters recover?", "recovery", "statuses", sweep.verdict),
)
ONE_STEP = Question("Does it predict the next choice?", "fit", "one_step", partial(replay.verdict, table="one_step"))
"""Asked only of data that cannot be replayed."""


def answers(stage: str, view: View) -> list[Note]:
    asked = (question for question in (*QUESTIONS, ONE_STEP) if question.stage == stage and question.table in view)
    return [answer(question.text, question.verdict(view)) for question in asked]


def answer(question: str, verdict: Verdict) -> Note:
    return Note(f"{question} {verdict.answer}. {verdict.reason}", verdict.tone)
