"""What a task adds to its trials for formulas to read."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from rlpipe.config.fields import Section, Text, also_in_schema

Unit = Literal["subject", "session", "block", "trial"]


class Factor(Section):
    """Conditions that take turns."""

    levels: list[Text] = Field(min_length=2)
    """Their names. The first is the reference."""
    by: Unit = "subject"
    """What has one level throughout."""
    counterbalance: bool = True
    """Within subjects: whether the level that comes first differs between them."""

    @field_validator("levels")
    @classmethod
    def _distinct(cls, levels: list[str]) -> list[str]:
        if len(set(levels)) < len(levels):
            raise ValueError("a level is repeated. List each once.")
        return levels


class Covariate(Section):
    """A number drawn at random, once for all replicates."""

    distribution: Text
    """Such as normal(30, 8)."""
    by: Unit = "subject"
    """What has one value throughout."""


def _short_for(key: str) -> BeforeValidator:
    def expand(value: Any) -> Any:
        return value if isinstance(value, Mapping | Section) else {key: value}

    return BeforeValidator(expand)


Factors = dict[Text, Annotated[Factor, _short_for("levels"), also_in_schema({"type": "array", "minItems": 2})]]
Covariates = dict[Text, Annotated[Covariate, _short_for("distribution"), also_in_schema({"type": "string"})]]
