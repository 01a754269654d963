"""The parts of the `task` section that say what its trials hold."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from rlpipe.config.data import Data
from rlpipe.config.fields import DISTINCT, Section, Text, also_in_schema

Unit = Literal["subject", "session", "block", "trial"]


class Factor(Section):
    """Conditions that take turns."""

    levels: Annotated[list[Text], Field(min_length=2), DISTINCT]
    """Their names. The first is the reference."""
    by: Unit = "subject"
    """What has one level throughout."""
    counterbalance: bool = True
    """Within subjects: whether the level that comes first differs between them."""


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


def _without_responses(data: Data) -> Data:
    allowed = {"subject", "session", "trial", "block", "context", "shown", "forced", "feedback", "forgone"}
    if roles := sorted(data.columns.model_fields_set - allowed - ({"choice"} if data.columns.forced else set())):
        raise ValueError(f"the task makes `{roles[0]}` itself. Remove it; payoff columns go in the task's `means`.")
    return data


TrialTable = Annotated[Data, AfterValidator(_without_responses), _short_for("path"), also_in_schema({"type": "string"})]
Factors = dict[Text, Annotated[Factor, _short_for("levels"), also_in_schema({"type": "array", "minItems": 2})]]
Covariates = dict[Text, Annotated[Covariate, _short_for("distribution"), also_in_schema({"type": "string"})]]
