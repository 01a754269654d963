"""The `data` section."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from rlpipe.config.fields import (
    DISTINCT,
    Label,
    NameList,
    Section,
    Text,
    Texts,
    also_in_schema,
    describe,
    expecting,
    listed,
)


def is_frame(value: Any) -> bool:
    """Whether this is a polars or pandas frame, told without importing either."""
    return any(
        kind.__name__ == "DataFrame" and kind.__module__.partition(".")[0] in ("polars", "pandas")
        for kind in type(value).__mro__
    )


def _source(value: Any) -> Any:
    if is_frame(value):
        return value
    several = isinstance(value, list | tuple)
    paths = value if several else [value]
    if not paths or not all(isinstance(path, str | os.PathLike) and path != "" for path in paths):
        raise ValueError(f"cannot use {describe(value)}. Write a file, a glob or a list of them.")
    return [os.fspath(path) for path in paths] if several else os.fspath(value)


_STRING = {"type": "string"}
Source = Annotated[
    Any,
    AfterValidator(_source),
    WithJsonSchema({"anyOf": [_STRING, {"type": "array", "items": _STRING, "minItems": 1}]}),
]
Names = Annotated[Text | Texts, expecting("a column name or a list of different ones")]
_Labels = Annotated[list[Label], Field(min_length=2), DISTINCT]
Choices = Annotated[
    _Labels | dict[Literal["choice", "choice2", "state2"], _Labels],
    expecting("two or more different labels, as in [left, right] or {choice: [f, j], state2: [2, 3]}"),
]
Codes = Annotated[
    list[Label],
    BeforeValidator(listed),
    expecting("a list of codes, as in [0, -1]; a blank always counts as no response"),
    also_in_schema({"type": ["string", "number"]}),
]
Doubt = Literal["codes", "copies", "one_label", "pairing", "response_times", "short_rows", "spellings"]


class Columns(Section):
    """The column that plays each role. Null removes a role that would otherwise be inherited."""

    subject: Text | None = None
    """Who chose."""
    trial: Text | None = None
    """The trial's number. Without it, rows are taken in the order of the file."""
    session: Text | None = None
    """Learned values restart in each session."""
    block: Text | None = None
    """A label for summaries. It resets nothing."""
    context: Text | None = None
    """Values are kept apart for each context."""
    choice: Text | None = None
    """The option chosen."""
    choice2: Text | None = None
    """The option chosen at the second stage."""
    state2: Text | None = None
    """The state reached at the second stage."""
    rt: Text | None = None
    """The response time."""
    reward: Names | None = None
    """One column holding what was received, or a list holding what each option would pay."""
    gain: Names | None = None
    """The gain, as one column or one for each option."""
    loss: Names | None = None
    """The loss, as one column or one for each option."""
    shown: Names | None = None
    """The option in each slot."""
    forced: Text | None = None
    """True where the choice was forced. The trial is learned from, is not scored, and stays forced in simulation."""
    feedback: Text | None = None
    """False where no outcome was shown. The choice is scored, but teaches no values."""
    forgone: Names | None = None
    """What the option not chosen paid, or a list with more options. Blank where that was not shown."""

    def names_of(self, role: str) -> list[str]:
        return listed(getattr(self, role)) or []

    @model_serializer(mode="wrap")
    def _only_those_written(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A role left out is inherited and a null one is removed, so a dump must keep them apart."""
        return {role: name for role, name in handler(self).items() if role in self.model_fields_set}


class Join(Section):
    """A second table whose columns are added to the trials."""

    path: Source
    """A file, a glob or a list, relative to the config."""
    by: NameList | None = None
    """The columns that match its rows to trials, which may be derived. Default: the subject."""
    select: NameList | None = None
    """The columns to add. Default: all."""
    sheet: Text | None = None
    """The Excel sheet, R data frame or MATLAB struct, if the file has several."""


class Data(Section):
    """Where the trials are and how to read them. The order is read, join, derive, filter, columns."""

    path: Source
    """A file, a glob or a list, relative to the config. From Python, also a polars or pandas frame."""
    columns: Columns = Field(default_factory=Columns)
    """The column that plays each role."""
    layout: Literal["hbayesdm", "multirl"] | None = None
    """Use that package's column names and coding. `columns` overrides it."""
    choices: Choices | None = None
    """The labels of `choice` in option order, or a list for each response role."""
    missing: Codes = Field(default_factory=list)
    """Codes for no response, in any response column."""
    join: Annotated[list[Join], BeforeValidator(listed), also_in_schema({"type": "object"})] = Field(
        default_factory=list
    )
    """Tables that add columns, such as each subject's age."""
    derive: dict[Text, Text] = Field(default_factory=dict)
    """New columns, as SQL expressions evaluated in the order written."""
    filter: Text | None = None
    """An SQL condition: only rows that meet it are kept."""
    skip: Text | None = None
    """An SQL condition: a model may see these rows, but they are not scored or learned from."""
    sheet: Text | None = None
    """The Excel sheet, R data frame or MATLAB struct, if the file has several."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark in text files. Needed only where the numbers could be read both ways."""
    session_order: Literal["file", "sorted"] | None = None
    """Whether sessions came in the order of the rows or of their labels. Needed only where that changes the fit."""
    confirmed: Annotated[list[Doubt], BeforeValidator(listed), also_in_schema({"type": "string"})] = Field(
        default_factory=list
    )
    """What looks like a slip in the data, but is meant."""

    def labels_of(self, role: str) -> list[Label] | None:
        """The labels that `choices` gives a response role."""
        by_role: dict[Any, Any] = self.choices if isinstance(self.choices, dict) else {"choice": self.choices}
        return by_role.get(role)

    @model_validator(mode="after")
    def _a_label_is_not_a_miss(self) -> Self:
        for role in ("choice", "choice2", "state2"):
            if both := [label for label in self.labels_of(role) or () if label in self.missing]:
                raise ValueError(f"{describe(both[0])} is in `choices` and in `missing`. Remove it from one.")
        return self
