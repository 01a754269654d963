"""JSON."""

import json
from typing import Any

import polars as pl

from rlpipe.data.cells import tidied
from rlpipe.data.messages import some
from rlpipe.data.names import Expected
from rlpipe.errors import InputError


def read_json(text: str, file: str, expected: Expected) -> pl.DataFrame:
    """Records (in a list, one to a line, or under a key) or a mapping of columns, all as text."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs):
            raise InputError(f"{file}: a record repeats one of its keys {some(list(entries))}. Keep one.")
        return entries

    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=unique)
    documents, end = [], 0
    try:
        while end < len(text):
            if text[end].isspace():
                end += 1
            else:
                document, end = decoder.raw_decode(text, end)
                documents.append(document)
    except json.JSONDecodeError as error:
        raise InputError(f"{file}, line {error.lineno}: not valid JSON ({error.msg}). Mend that line.") from None
    records = _records(documents[0] if len(documents) == 1 else documents)
    if not records:
        raise InputError(f"{file} holds no table. Write a list of records, one for each trial.")
    names = dict.fromkeys(name for record in records for name in record)
    columns = {name: [_cell(record.get(name)) for record in records] for name in names}
    return tidied(pl.DataFrame(columns, schema=dict.fromkeys(names, pl.String)))


def _records(document: Any) -> list[dict[str, Any]]:
    if isinstance(document, list):
        return document if all(isinstance(item, dict) for item in document) else []
    if not isinstance(document, dict):
        return []
    lists = {name: value for name, value in document.items() if isinstance(value, list) and value}
    shared = {name: value for name, value in document.items() if name not in lists}
    tables = [value for value in lists.values() if _records(value)]
    if len(tables) == 1:
        return [shared | record for record in tables[0]]
    if len({len(value) for value in lists.values()}) == 1 and not tables:
        return [shared | dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return []


def _cell(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
