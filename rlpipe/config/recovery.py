"""The `recovery` section."""

from itertools import product
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from rlpipe.config.fields import (
    DISTINCT,
    NOT_BOOL,
    Correlation,
    Count,
    NameList,
    Number,
    Probability,
    Section,
    Spread,
    also_in_schema,
)

MAX_POINTS = 200

Sizes = Annotated[list[Count], Field(max_length=MAX_POINTS), DISTINCT]


class Sweep(Section):
    """Designs to try. The study is repeated for every combination."""

    n_subjects: Sizes = Field(default_factory=list)
    """Numbers of subjects."""
    n_trials: Sizes = Field(default_factory=list)
    """Numbers of trials in each session. This needs a `task`."""
    effect_scale: Annotated[list[Number], Field(max_length=MAX_POINTS), DISTINCT] = Field(default_factory=list)
    """Factors that multiply every true effect. At 0, power is the rate of false alarms."""

    @property
    def points(self) -> list[dict[str, Any]]:
        """Without a sweep, one point that changes nothing."""
        swept = {name: sorted(values) for name, values in self if values}
        return [dict(zip(swept, values, strict=True)) for values in product(*swept.values())]

    @model_validator(mode="after")
    def _few_enough(self) -> Self:
        if len(self.points) > MAX_POINTS:
            raise ValueError(f"that makes {len(self.points):,} designs, and the limit is {MAX_POINTS}. List fewer.")
        return self


class Require(Section):
    """Limits that the study must not be shown to miss. A miss gives exit status 1."""

    coverage: Annotated[tuple[Probability, Probability], also_in_schema({"type": "number"})] | None = None
    """The least coverage of each population quantity, or [least, most]. Spreads and correlations may cover more."""
    bias: Spread | None = None
    """The largest bias of any population quantity, either way, on the link scale."""
    correlation: Correlation | None = None
    """The least correlation of subjects' true and estimated values, for each parameter in which they differ."""
    failures: Probability | None = None
    """The largest share of fits that do not converge."""
    models: NameList | None = None
    """The fitted models to judge. Default: all."""
    level: Annotated[float, Field(gt=0, lt=1), NOT_BOOL] = 0.05
    """The most often that a study which meets every limit may fail by chance."""

    @field_validator("coverage", mode="before")
    @classmethod
    def _one_sided(cls, value: Any) -> Any:
        return value if value is None or isinstance(value, list | tuple) else (value, 1)

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        if self.coverage and self.coverage[0] > self.coverage[1]:
            raise ValueError("the least coverage is above the most. Write coverage: [least, most].")
        return self

    @property
    def limits(self) -> list[str]:
        return [name for name in ("coverage", "bias", "correlation", "failures") if getattr(self, name) is not None]


class Recovery(Section):
    """The recovery study."""

    n_rep: Count = 200
    """The number of whole data sets to simulate and fit, for each generating model."""
    n_subjects: Count | None = None
    """The number of subjects in each. Default: as in the data or task."""
    generate: NameList | None = None
    """The models that simulate. Default: all."""
    fit: NameList | None = None
    """The models fitted to every data set. Default: the one that generated it, and to some also its rivals."""
    replay: bool = False
    """Whether to replay each fit to the first replicate against that replicate's behaviour, as `simulate` says."""
    sweep: Sweep = Field(default_factory=Sweep)
    """Designs to try."""
    require: Require = Field(default_factory=Require)
    """Limits that make the study a test."""
