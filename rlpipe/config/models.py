"""The `models` and `fit` sections."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_serializer, field_validator, model_validator

from rlpipe.config.data import Columns
from rlpipe.config.fields import (
    NOT_BOOL,
    Correlation,
    Count,
    Number,
    PlainMapping,
    Section,
    Spread,
    Text,
    also_in_schema,
    describe,
    listed,
)
from rlpipe.errors import listing

Method = Literal["hierarchical", "mle", "map", "em", "bayes", "abc", "rnn"]
"""Each is a file in estimators/methods."""


class Fit(Section):
    """How to estimate."""

    method: Method = "hierarchical"
    """The estimator."""
    integration: Literal["auto", "laplace", "quadrature", "importance"] = "auto"
    """How subject effects are integrated out."""
    intervals: Literal["auto", "wald", "profile", "bootstrap"] = "auto"
    """How confidence intervals are found."""
    n_boot: Count = 200
    """The number of simulated data sets behind `intervals: bootstrap`."""
    starts: Annotated[int, Field(ge=1, le=4096), NOT_BOOL] | None = None
    """The number of starting points for each subject, in `mle`, `map` and `em`. Default: 8 for each estimate."""
    chains: Annotated[int, Field(ge=2, le=64), NOT_BOOL] = 16
    """The number of chains, in `bayes`."""
    draws: Count | None = None
    """The number of posterior draws: of each chain in `bayes`, and of each subject in `abc`."""
    warmup: Count | None = None
    """The number of iterations that each chain spends adapting, in `bayes`."""
    n_sim: Count | None = None
    """The number of simulations to learn from, in `abc` and `rnn`."""
    by: Annotated[list[Text], BeforeValidator(listed), also_in_schema({"type": "string"})] = Field(default_factory=list)
    """Columns of the data. Each combination of their values is fitted separately."""


class ParameterConfig(Section):
    """One parameter. A formula, a number or another parameter's name may stand for the whole mapping."""

    formula: Text | None = None
    """A regression formula on the link scale, such as `~ condition + (1 | subject)`."""
    value: Number | None = None
    """Fixes the parameter, on the natural scale."""
    tie: Text | None = None
    """Another parameter, which this one equals."""
    link: Literal["identity", "log", "logit", "probit", "probit_approx"] | None = None
    """The link function. Default: the family's."""
    bounds: tuple[Number, Number] | None = None
    """Lower and upper bounds on the natural scale. They rescale the link."""
    start: Number | None = None
    """Where the search starts, on the natural scale."""
    prior: Text | dict[Text, Text] | None = None
    """A density on the natural scale, or link-scale ones by `Intercept`, `effects`, a term's name, and `sd`."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        if isinstance(value, Mapping | ParameterConfig):
            return value
        if isinstance(value, int | float):
            return {"value": value}
        if isinstance(value, str) and value.lstrip().startswith("~"):
            return {"formula": value}
        if isinstance(value, str) and value.strip().isidentifier():
            return {"tie": value}
        raise ValueError(
            f"cannot use {describe(value)}{' (YAML reads a bare ~ as that)' if value is None else ''}. "
            "Write a formula that starts with ~, such as `~ 1`, a number, or another parameter's name."
        )

    @field_validator("formula")
    @classmethod
    def _starts_with_tilde(cls, formula: str | None) -> str | None:
        if formula is not None and not formula.startswith("~"):
            raise ValueError(f"cannot use {describe(formula)}. Start the formula with ~.")
        return formula

    @field_validator("bounds")
    @classmethod
    def _ascending(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError(f"{bounds[0]:g} is not below {bounds[1]:g}. Write [lower, upper].")
        return bounds

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = [name for name in ("formula", "value", "tie") if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"{listing(given)} exclude each other. Keep one.")
        return self


class Truth(Section):
    """What recovery generates one parameter from. A bare number is a value with no spread; text is a distribution."""

    value: Number | None = None
    """The typical subject's value, on the natural scale."""
    sd: Spread | None = None
    """The standard deviation between subjects, on the link scale."""
    effects: dict[Text, Number] = Field(default_factory=dict)
    """The coefficient of each term of the formula, on the link scale."""
    spreads: dict[Text, Spread] = Field(default_factory=dict)
    """The standard deviation of each slope, group or smooth of the formula, on the link scale."""
    distribution: Text | None = None
    """In place of `value` and `sd`: subjects are drawn from this, on the natural scale and within the bounds."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        if isinstance(value, Mapping | Truth):
            return value
        if isinstance(value, int | float):
            return {"value": value, "sd": 0.0}
        if isinstance(value, str) and "(" in value:
            return {"distribution": value}
        raise ValueError(f"cannot use {describe(value)}. Write a number, or {{value: 0.3, sd: 0.5}}, or beta(2, 2).")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.distribution and (self.value is not None or self.sd is not None):
            raise ValueError("a distribution sets both the value and the spread. Remove `value` and `sd`.")
        return self


class ModelConfig(Section):
    """One model: a family, and what each of its parameters depends on."""

    family: Text
    """A built-in family, or `file.py:name`."""
    options: PlainMapping = Field(default_factory=dict)
    """The family's settings."""
    columns: Columns = Field(default_factory=Columns)
    """This model's own roles, which override `data.columns`."""
    fit: Fit | None = None
    """Keys that override the top-level `fit` for this model."""
    parameters: dict[Text, Annotated[ParameterConfig, also_in_schema({"type": ["string", "number"]})]] = Field(
        default_factory=dict
    )
    """A formula, fixed value or tie for each parameter. One left out varies by subject."""
    truth: dict[Text, Annotated[Truth, also_in_schema({"type": ["string", "number"]})]] = Field(default_factory=dict)
    """What recovery generates from. Default: the fit, else the family's typical values."""
    truth_cor: list[tuple[Text, Text, Correlation]] = Field(default_factory=list)
    """Correlations between subject effects for recovery, each as [alpha, tau, 0.5]. A slope is `alpha.dose`."""

    @field_serializer("fit")
    def _only_overrides(self, fit: Fit | None) -> dict[str, Any] | None:
        return fit.model_dump(exclude_unset=True) if fit else None
