"""The report of what a results folder holds, which computes nothing anew."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

from rlpipe.config import Config
from rlpipe.config.problems import dotted
from rlpipe.engine import Backend
from rlpipe.errors import InputError, Key, listing
from rlpipe.families.loading import REFERENCE
from rlpipe.pipeline.fingerprints import code_digest, fingerprint, portable, report_fingerprint, with_code
from rlpipe.pipeline.folder import Files, commit, locked, open_results
from rlpipe.pipeline.folder.origin import refuse_anothers
from rlpipe.pipeline.plan import check_subjects
from rlpipe.pipeline.study import Study
from rlpipe.reporting.terminal import Terminal
from rlpipe.results import Results

NO_BEARING_ON_NUMBERS = ("report", "stages", "output")
STUDY = ("data", "task", "models")

log = logging.getLogger(__name__)


def report_saved(config: Config, backend: Backend, folder: Path, terminal: Terminal) -> Results:
    try:
        now = inputs_of(Study(config, backend))
    except InputError:
        now = {}  # the results speak for themselves, even where the data are no longer at hand
    with locked(folder) as before:
        refuse_anothers(folder, before, config, now.get("the data"))
        _compare(config, now, before, folder)
        saved, record = open_results(folder), deepcopy(before)
        if "subjects" in saved or "trace" in saved:
            check_subjects(config, getattr(saved, "trace" if "trace" in saved else "subjects")["subject"])
        record["config"]["report"] = config.report.model_dump(mode="json")
        commit(folder, record, drawn_report(replace(saved, run=record), terminal))
    terminal.show_saved(folder, record, stale=())
    return replace(saved, run=record)


def drawn_report(results: Results, terminal: Terminal) -> Files:
    """Its files, which it enters in the record."""
    from rlpipe.reporting.report import render_report  # its libraries are slow to import

    began = perf_counter()
    with terminal.progress("Writing the report"):
        files: Files = dict(render_report(results))
    entry = {"fingerprint": report_fingerprint(results.run), "seconds": perf_counter() - began, "files": list(files)}
    results.run["stages"]["report"] = entry
    return files


def inputs_of(study: Study) -> dict[str, Any]:
    """Digests of what results depend on beyond the config's text."""
    models = study.config.resolved()["models"].values()
    code = {with_code(value, study.config) for model in models for _, value in _leaves(model) if _is_code(value)}
    return {
        "the data": study.table.digest or None,
        "the task's trials": study.task_digest,
        "your models' code": fingerprint(sorted(code)),
        "rlpipe's own code": code_digest(),
    }


def _compare(config: Config, now: Mapping[str, Any], record: Mapping[str, Any], folder: Path) -> None:
    """Say if a run would now give other numbers, and refuse if the call plainly asks for those."""
    then = record.get("inputs", {"the data": record["data_hash"], "rlpipe's own code": None})
    inputs = [name for name in then if name in now and then[name] != now[name]]
    keys = _differing_keys(config.resolved(), record["config"])
    for key in (*keys, *[("data", "path")] * ("the data" in inputs)):
        # A mapping has no file to be known by, so other trials or models make it another study.
        another_study = not config.file and key[0] in STUDY and not _overlaps(key, record.get("overridden", [()]))
        if another_study or _overlaps(key, config.overridden):
            raise InputError(
                f"the results in {folder} were made with another {dotted(key)}, and `report` only shows them. "
                "Use `run` to make new ones."
            )
    if changed := [*inputs, *map(dotted, keys)]:
        message = "The report shows the results in %s as they were made. A new run would differ in %s."
        log.warning(message, folder, listing(changed))


def _differing_keys(asked: Mapping[str, Any], used: Mapping[str, Any]) -> list[Key]:
    """Paths do not count, since digests stand for their files. A model that only one has is named once."""
    ours, theirs = (dict(_leaves(portable(own))) for own in (asked, used))
    models: list[Key] = [("models", name) for name in sorted(asked["models"].keys() ^ used["models"].keys())]
    keys = (key for key in ours | theirs if ours.get(key) != theirs.get(key) and not _is_code(ours.get(key)))
    return [key for key in keys if key[0] not in NO_BEARING_ON_NUMBERS and key[:2] not in models] + models


def _overlaps(key: Key, others: Iterable[Sequence[str | int]]) -> bool:
    return any(key[: len(other)] == tuple(other[: len(key)]) for other in others)


def _leaves(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    if isinstance(value, dict):
        for name, entry in value.items():
            yield from _leaves(entry, (*key, name))
    elif value not in (None, []):
        yield key, value


def _is_code(value: Any) -> bool:
    return isinstance(value, str) and bool(REFERENCE.fullmatch(value))
