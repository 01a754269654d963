"""How the models read the data: checked against the data, and described for the user to check too."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

import polars as pl

from rlpipe.config import Config
from rlpipe.config.fields import listed
from rlpipe.data import Reading, check_reading
from rlpipe.data.names import matching
from rlpipe.errors import MAX_LISTED, Key
from rlpipe.formula import bare_variables, categories, level_label
from rlpipe.model import Model


def check_readings(config: Config, models: Mapping[str, Model]) -> list[str]:
    """Gives the cautions. Models that read the data alike are checked once."""
    assert config.data
    roles = (names for model in models.values() for names in model.trials.columns.values())
    in_use = {name for names in roles for name in listed(names)}.union(*map(_covariates, models.values()))
    cautions: dict[str, list[str]] = {}
    for name, model in models.items():
        trials, covariates = model.trials, _covariates(model)
        slopes: dict[str, Key] = {
            column: ("models", name, "parameters", parameter)
            for parameter, form in model.spec.free.items()
            for column in _columns(model, bare_variables(form.formula))
            if column in covariates
        }
        if (reading := repr((trials.columns, trials.labels, covariates, list(slopes)))) not in cautions:
            own = config.models[name].columns
            cautions[reading] = check_reading(Reading(trials, config.data, own, covariates, slopes, in_use))
    return list(dict.fromkeys(caution for found in cautions.values() for caution in found))


def describe_reading(model: Model) -> dict[str, Any]:
    trials = model.trials
    scored = trials.coded.filter("scored")["subject"].implode()
    paid_by = [trials.labels[role] for role in model.spec.family.paid_by]
    options = [" then ".join(map(str, each)) for each in product(*paid_by)]
    by_option = (role for role in model.spec.family.outcomes if isinstance(trials.columns[role], list))
    return {
        "paid_from": {role: dict(zip(options, trials.columns[role], strict=True)) for role in by_option},
        "covariates": _described_covariates(model),
        "unscored_subjects": trials.coded.filter(~pl.col("subject").is_in(scored))["subject"].unique().sort().to_list(),
    }


def _described_covariates(model: Model) -> dict[str, dict[str, Any]]:
    trials, described = model.trials, {}
    keys = [name for by in ("context", *model.keys) for name in listed(trials.columns.get(by, by))]
    named = (name for form in model.spec.free.values() for name in categories(form.formula))
    factors = _columns(model, [*keys, *named])
    for name in _covariates(model):
        values = trials.column(name).filter(trials.coded["scored"]).unique().sort()
        if name in factors or not values.dtype.is_numeric():
            described[name] = {"levels": list(map(level_label, values.head(MAX_LISTED))), "n_levels": len(values)}
        else:
            described[name] = {"range": [values[0], values[-1]]}
    return described


def _covariates(model: Model) -> list[str]:
    """The columns that it reads beside the subject and the responses and payoffs."""
    played = (names for role, names in model.trials.columns.items() if role in ("subject", *model.spec.family.outcomes))
    return sorted(set(_columns(model, model.layout.reads)).difference(*map(listed, played)))


def _columns(model: Model, names: Iterable[str]) -> list[str]:
    table = model.trials.table
    return [column for name in names if name.casefold() != "subject" for column in matching(name, table.columns)]
