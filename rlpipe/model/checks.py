"""What is wrong with a model on its trials, found before any fit."""

from dataclasses import replace

from rlpipe.errors import InputError
from rlpipe.model.audit import audit, check_kinds
from rlpipe.model.model import Model


def check_model(model: Model) -> None:
    family, learner = model.spec.family, model.learner("likelihood")
    if family.check:
        family.check(model.trials, model.spec.options)
    for name in learner.named("data"):
        model.layout.numbers(name)  # reading a column checks it
    if "shown" not in model.keys and "shown" in model.trials.columns and not family.cues:
        raise InputError("this family keeps a value for each slot, so it cannot use `shown`. Remove that role.")
    if not model.why_no_likelihood:
        on_cpu = model.on(replace(model.backend, device="cpu"))
        if learner.code:
            audit(on_cpu, learner.code)
        check_kinds(on_cpu)
