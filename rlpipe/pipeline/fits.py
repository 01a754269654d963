"""The fits and the comparison that a config asks for, with every mistake found before the first begins."""

from collections.abc import Collection

from rlpipe.config import Stage
from rlpipe.errors import InputError, under
from rlpipe.pipeline.study import Study
from rlpipe.studies.compare.comparison import Comparison, plan_comparison
from rlpipe.studies.fit.parts import Part, parts_of

AFTER_FIT = ("simulate", "recovery")


class FitPlan:
    def __init__(self, study: Study) -> None:
        self.config = config = study.config
        self.parts = {name: self._parts(study, name) for name in study.models}
        self.comparison: Comparison | None = None
        self.skipped: dict[str, str] = {}
        """Why a stage, or the comparison, is left out."""
        if config.compare or len(study.models) > 1:
            try:
                with under("compare"):
                    self.comparison = plan_comparison(config, study.models)
                    self._check_folds()
            except InputError as error:
                if config.compare:
                    raise
                self.skipped["compare"] = str(error)
        if split := next((name for name in study.models if config.fit_of(name).by), None):
            reason = f"fit.by makes several fits of {split}, not one to simulate from. Use data.filter for one of them."
            self.skipped |= dict.fromkeys(AFTER_FIT, reason)

    def possible(self, stages: list[Stage], asked: Collection[Stage] | None) -> list[Stage]:
        for stage in (stage for stage in asked or () if stage in self.skipped):
            raise InputError(f"cannot run {stage}: {self.skipped[stage]}", ("fit", "by"))
        return [stage for stage in stages if stage not in self.skipped]

    def folds(self, name: str) -> int | None:
        return self.comparison.folds if self.comparison and name in self.comparison.models else None

    def _parts(self, study: Study, name: str) -> list[Part]:
        try:
            return parts_of(study.models[name], self.config.fit_of(name))
        except InputError as error:
            own = self.config.models[name].fit
            inherited = error.key[:1] == ("fit",) and not (own and set(error.key[1:2]) & own.model_fields_set)
            raise InputError(str(error), error.key if inherited else ("models", name, *error.key)) from None

    def _check_folds(self) -> None:
        for name, parts in self.parts.items():
            fewest = min(len(part.model.subjects) for part in parts)
            if (folds := self.folds(name)) and (folds > fewest or fewest < 4):
                message = f"{fewest} subjects are too few for {folds} folds. Use fewer folds, or criterion: bic."
                raise InputError(message, ("folds",))
