"""What every section of the config is made from."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StringConstraints,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

MAX_COUNT = 1_000_000


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_headings(cls, values: Any) -> Any:
        """YAML reads a heading whose entries are all commented out as null."""
        if not isinstance(values, Mapping):
            return values
        headings = {name for name, field in cls.model_fields.items() if field.default_factory}
        return {key: value for key, value in values.items() if value is not None or key not in headings}


def expecting(what: str) -> WrapValidator:
    """One complaint for a union, where pydantic would make one for each member."""

    def check(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"cannot use {describe(value)}. Write {what}.") from None

    return WrapValidator(check)


def also_in_schema(*forms: dict[str, Any]) -> GetPydanticSchema:
    """Admit to the JSON Schema the short forms that a validator expands."""
    return GetPydanticSchema(get_pydantic_json_schema=lambda schema, handler: {"anyOf": [handler(schema), *forms]})


def describe(value: Any) -> str:
    """A value as a message should show it: in YAML's words, and short."""
    if value is None:
        return "an empty value"
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def listed(value: Any) -> Any:
    """Let one item stand for a list of one."""
    return [value] if isinstance(value, str | int | float | Mapping | BaseModel) else value


def _distinct(items: list[Any]) -> list[Any]:
    seen = set()
    for item in items:
        if item in seen:
            raise ValueError(f"{item} is there twice. Keep one.")
        seen.add(item)
    return items


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"cannot use {describe(value)}. Write a number.")
    return value


def _plain(options: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(options, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("an option is not a plain value. Use finite numbers, text and lists.") from None
    return options


DISTINCT = AfterValidator(_distinct)
NOT_BOOL = BeforeValidator(_not_bool)  # goes after a number's limits, or they would be left out of the JSON Schema

Number = Annotated[float, NOT_BOOL]
Positive = Annotated[float, Field(gt=0), NOT_BOOL]
Spread = Annotated[float, Field(ge=0), NOT_BOOL]
Probability = Annotated[float, Field(ge=0, le=1), NOT_BOOL]
Correlation = Annotated[float, Field(ge=-1, le=1), NOT_BOOL]
Count = Annotated[int, Field(ge=1, le=MAX_COUNT), NOT_BOOL]
Seed = Annotated[int, Field(ge=0, le=2**63 - 1), NOT_BOOL]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Texts = Annotated[list[Text], Field(min_length=1), DISTINCT]
NameList = Annotated[Texts, BeforeValidator(listed), also_in_schema({"type": "string"})]
PlainMapping = Annotated[dict[str, Any], AfterValidator(_plain)]
Label = bool | int | float | str
