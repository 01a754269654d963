"""Hashes of everything that a result depends on. It is reused for as long as its hash stays the same."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import rlpipe
from rlpipe.config import Config
from rlpipe.estimators import ESTIMATORS
from rlpipe.families.loading import REFERENCE, digest
from rlpipe.pipeline.fits import FitPlan
from rlpipe.pipeline.study import Study
from rlpipe.results import TABLES


class Fingerprints:
    def __init__(self, study: Study, plan: FitPlan) -> None:
        self._study, self._config = study, (config := portable(study.config.resolved()))
        models = with_code(config["models"], study.config)
        self._truth = {name: [model.pop("truth"), model.pop("truth_cor")] for name, model in models.items()}
        self._drawn = [config["task"], study.task_digest, config["seed"]]
        first = next(iter(models))
        if config["data"]:  # the columns that one model names can change the types that another reads
            source = [config["data"], study.table.digest, str(study.table.frame.schema)]
        else:
            source = [self._drawn, models[first], self._truth[first]]
        shared, self.fits = fingerprint([code_digest(), source]), {}
        """Of each model, whatever the others are."""
        for name, model in study.models.items():
            settings, folds = study.config.fit_of(name), plan.folds(name)
            random = ESTIMATORS[settings.method].random or settings.intervals == "bootstrap" or folds
            own = [models[name], settings.model_dump(mode="json"), folds, config["seed"] if random else None]
            self.fits[name] = fingerprint([shared, own, self._drawn if model.payoffs else None])

    def stages(self, **sections: Any) -> dict[str, str]:
        """For each stage, and for recovery's single replicates. `sections` replace those of the config."""
        config, fits = self._config | sections, list(self.fits.items())
        recovery, simulate = config["recovery"], config["simulate"]
        summing_up = dict.fromkeys(("n_rep", "require", "replay"))
        replicate = [fits, self._drawn, self._truth, config["compare"], recovery | summing_up]
        one_step = [simulate["by"], config["seed"]] if self._study.checked_one_step else None
        inputs = {
            "fit": [fits, config["compare"], one_step],
            "simulate": [fits, self._drawn, simulate],
            "recovery": [replicate, recovery, recovery["replay"] and simulate],
            "replicates": replicate,
        }
        return {stage: fingerprint(parts) for stage, parts in inputs.items()}


def report_fingerprint(record: Mapping[str, Any]) -> str:
    shown = [record["stages"][name]["fingerprint"] for name in TABLES if name in record["stages"]]
    return fingerprint([record["config"]["report"], *shown])


def fingerprint(parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


@cache
def code_digest() -> str:
    """Of the code that the numbers come from. A version number would miss changes between releases."""
    root, found = Path(rlpipe.__file__).parent, hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        if not name.startswith(("cli/", "reporting/")):
            found.update((root / name).read_bytes().replace(b"\r\n", b"\n"))
    return found.hexdigest()[:16]


def with_code(value: Any, config: Config) -> Any:
    """A copy in which the content of each of the user's Python files stands for its path."""
    if isinstance(value, dict):
        return {key: with_code(entry, config) for key, entry in value.items()}
    return digest(value, config.folder) if isinstance(value, str) and REFERENCE.fullmatch(value) else value


def portable(config: Mapping[str, Any]) -> dict[str, Any]:
    """Without the paths of its data. Digests stand for those, so results stay fresh when their project is moved."""

    def without_paths(data: Mapping[str, Any] | None) -> dict[str, Any] | None:
        return {**data, "path": None, "join": [{**join, "path": None} for join in data["join"]]} if data else None

    task = config["task"] and config["task"] | {"trials": without_paths(config["task"]["trials"])}
    return {**config, "data": without_paths(config["data"]), "task": task}
