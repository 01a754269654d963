"""The `recovery` section."""

from collections.abc import Hashable
from itertools import product
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from rlpipe.config.fields import Correlation, Count, Number, Section, Spread, Text, also_in_schema, listed

MAX_POINTS = 200


def _distinct(values: list[Hashable]) -> list[Hashable]:
    if repeated := [value for value in values if values.count(value) > 1]:
        raise ValueError(f"{repeated[0]} is there twice. Keep one.")
    return values


Share = Annotated[Spread, Field(le=1)]
Names = Annotated[
    list[Text],
    Field(min_length=1),
    AfterValidator(_distinct),
    BeforeValidator(listed),
    also_in_schema({"type": "string"}),
]
Sizes = Annotated[list[Count], Field(max_length=MAX_POINTS), AfterValidator(_distinct)]


class Sweep(Section):
    """Designs to try. The study is repeated for every combination."""

    n_subjects: Sizes = Field(default_factory=list)
    """Numbers of subjects."""
    n_trials: Sizes = Field(default_factory=list)
    """Numbers of trials in each session. This needs a `task`."""
    effect_scale: Annotated[list[Number], Field(max_length=MAX_POINTS), AfterValidator(_distinct)] = Field(
        default_factory=list
    )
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

    coverage: Annotated[tuple[Share, Share], also_in_schema({"type": "number"})] | None = None
    """The least coverage of each population quantity, or [least, most]. Spreads and correlations may cover more."""
    bias: Spread | None = None
    """The largest bias of any population quantity, either way, on the link scale."""
    correlation: Correlation | None = None
    """The least correlation of subjects' true and estimated values, for each parameter in which they differ."""
    failures: Share | None = None
    """The largest share of fits that do not converge."""
    models: Names | None = None
    """The fitted models to judge. Default: all."""
    level: Annotated[Share, Field(gt=0, lt=1)] = 0.05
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
    generate: Names | None = None
    """The models that simulate. Default: all."""
    fit: Names | None = None
    """The models fitted to every data set. Default: the one that generated it, and to some also its rivals."""
    replay: bool = False
    """Whether to replay each fit to the first replicate against that replicate's behaviour, as `simulate` says."""
    sweep: Sweep = Field(default_factory=Sweep)
    """Designs to try."""
    require: Require = Field(default_factory=Require)
    """Limits that make the study a test."""
