"""Which models a recovery study simulates from and fits, and on which designs."""

from collections.abc import Iterator, Mapping
from copy import copy
from functools import partial
from typing import Any

import polars as pl

from rlpipe.config import Compare
from rlpipe.design.schedule import draw_schedule
from rlpipe.errors import InputError, suggest, under
from rlpipe.estimators import ESTIMATORS
from rlpipe.model import Model
from rlpipe.pipeline.study import Study
from rlpipe.results import MODEL_RECOVERY, Results
from rlpipe.studies.compare.comparison import MAX_PAIRED, plan_comparison
from rlpipe.studies.fit.tables import fitted_population
from rlpipe.studies.population import Population
from rlpipe.studies.recovery.case import Candidate, Case
from rlpipe.studies.recovery.matching import check_readable


class RecoveryPlan:
    def __init__(self, study: Study) -> None:
        self.study, self.config = study, study.config
        self.asked = asked = study.config.recovery
        for key, names in (
            (("generate",), asked.generate),
            (("fit",), asked.fit),
            (("require", "models"), asked.require.models),
        ):
            known = (asked.fit or asked.generate or study.models) if key[0] == "require" else study.models
            for name in (name for name in names or () if name not in known):
                raise InputError(f"this study has no model '{name}'. {suggest(name, known)}", ("recovery", *key))
        self.criterion = "aic" if self.config.compare and self.config.compare.criterion == "aic" else "bic"
        self.skipped: dict[str, str] = {}
        self.judged = self._judged()
        """The models among which each data set has a winner."""
        self.generating = asked.generate or [
            name for name, spec in study.specs.items() if spec.free or asked.fit or name in self.judged
        ]

    @property
    def needs_fit(self) -> bool:
        return any(map(self.study.truth_needs_fit, self.generating))

    def cases(self, fits: Results | None) -> list[Case]:
        """Without `fits`, typical values stand in for them, which is enough to find any mistake."""
        left_out = self.without_truth(fits) if fits else {}
        names = (name for name in self.generating if name not in left_out)
        return [self._case(name, point, fits) for name in names for point in self.asked.sweep.points]

    def without_truth(self, fits: Results) -> dict[str, str]:
        """The models that would simulate from a fit which determined nothing, each with the reason and its remedy."""
        statuses = {
            name: fits.fits.filter(model=name)["status"] for name in self.generating if self.study.truth_needs_fit(name)
        }
        return {
            name: f"its fit is {own[0]}, so it gives no true values to simulate from. Mend the fit, or give every "
            "parameter a `truth`."
            for name, own in statuses.items()
            if "converged" not in own
        }

    def _judged(self) -> list[str]:
        compare = self.config.compare
        names = self.asked.fit or (compare and compare.models) or list(self.study.models)
        if len(names) < 2 or self.study.why_not_simulated():
            return []
        if len(names) > MAX_PAIRED and not self.asked.fit:
            self.skipped[MODEL_RECOVERY] = (
                f"each of {len(names):,} models would be fitted to the data of every other. List at most {MAX_PAIRED} "
                "in compare.models, or any number in recovery.fit."
            )
            return []
        try:
            among = self.config.model_copy(update={"compare": Compare(models=names)})
            plan_comparison(among, self.study.models, "recovery.fit")
            if not self.asked.fit:
                for generating in (name for name in names if name in (self.asked.generate or names)):
                    self._check_readable(generating, {name: self.study.models[name] for name in names})
        except InputError as error:
            self.skipped[MODEL_RECOVERY] = str(error)
            return []
        return names

    def _case(self, generating: str, point: Mapping[str, Any], fits: Results | None) -> Case:
        fitted = self.asked.fit or [generating]
        rivals = [name for name in self.judged if name not in fitted and generating in self.judged]
        if "n_trials" in point and (not self.config.task or self.config.task.trials):
            message = "a table of trials cannot be resized. Use a `task` that has no `trials`."
            raise InputError(message, ("recovery", "sweep", "n_trials"))
        names = [generating, *fitted, *rivals]
        models = self.study.recovery_models(names, point.get("n_subjects"), point.get("n_trials"))
        with under("recovery", "fit"):
            self._check_readable(generating, models)
        population = self._population(generating, models[generating], point, fits)
        if task := self.study.task_for(generating):  # abc and rnn must learn on the payoffs that the replicates meet
            models = {name: copy(model) for name, model in models.items()}
            for model in models.values():
                model.payoffs = partial(draw_schedule, task)
        candidates = list(self._candidates(fitted, rivals, models, population))
        labels = {"generating": generating, **point}
        return Case(labels, population, task, candidates, self.config.seed)

    def _population(self, name: str, model: Model, point: Mapping[str, Any], fits: Results | None) -> Population:
        study, subjects = self.study, None
        # Typical values follow the payoffs that were met, and must not move with the design.
        fitted = {} if self.config.data else study.truth(name, study.models[name], {}).values
        if fits and study.truth_needs_fit(name):
            fitted = fitted_population(fits.estimates.filter(model=name))
            if ESTIMATORS[self.config.fit_of(name).method].alone:
                sound = fits.fits.filter(model=name, status="converged")["subject"].implode()
                subjects = fits.coefficients.filter(pl.col("subject").is_in(sound), model=name)
        population = study.truth(name, model, fitted, subjects)
        if "effect_scale" not in point:
            return population
        if not self.config.data and population.with_effects_times(0).values == population.values:
            message = f"{name} has no true effect to scale. Give one under `effects` in its `truth`."
            raise InputError(message, ("recovery", "sweep", "effect_scale"))
        return population.with_effects_times(point["effect_scale"])

    def _candidates(
        self, fitted: list[str], rivals: list[str], models: Mapping[str, Model], population: Population
    ) -> Iterator[Candidate]:
        for name in (*fitted, *rivals):
            model, settings = models[name], self.config.fit_of(name)
            with under("models", name):
                ESTIMATORS[settings.method].check(model, settings)
            rival = name in rivals
            yield Candidate.rival(name, model, settings) if rival else Candidate.of(name, model, settings, population)

    def _check_readable(self, generating: str, models: Mapping[str, Model]) -> None:
        others = {name: model for name, model in models.items() if name != generating}
        task = self.study.task_for(generating) if others else None
        scheduled = draw_schedule(task, models[generating].trials, [0], 0) if task else None
        for name, model in others.items():
            try:
                check_readable(models[generating], model, scheduled)
            except InputError as error:
                remedy = "Give them the same columns, or leave one out"
                raise InputError(f"{name} cannot be fitted to data from {generating}: {error}. {remedy}.") from None
