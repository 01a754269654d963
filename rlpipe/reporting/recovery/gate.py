"""The recovery study's checks: for people, and as JUnit XML and Markdown for a CI service."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import polars as pl

from rlpipe.config import Sweep
from rlpipe.reporting.render.blocks import Block, Grid, Heading, Note, Verdict
from rlpipe.reporting.render.markdown import markdown
from rlpipe.reporting.view import pair_name, within
from rlpipe.results import Results
from rlpipe.wording import MISSING, Row, count, number, p_value, printable, quantity

QUESTION = "Does the study pass its checks?"
HEADER = ("Model", "Quantity", "Check", "Wanted", "Found", "Adjusted p")


def verdict(results: Results) -> Verdict:
    table, level = results.gate, results.run["config"]["recovery"]["require"]["level"]
    allowing = f"beyond Monte Carlo error, at an overall level of {level:g}"
    if n_missed := table["passed"].not_().sum():
        return Verdict("No", f"It missed {n_missed:,} of {count(len(table), 'check')} {allowing}.", "bad")
    n_rep = count(results.run["config"]["recovery"]["n_rep"], "replicate")
    return Verdict("Yes", f"With {n_rep}, it missed none of {count(len(table), 'check')} {allowing}.", "good")


def misses(results: Results) -> Iterator[Grid]:
    if rows := [_cells(row) for row in results.gate.filter(~pl.col("passed")).iter_rows(named=True)]:
        yield Grid(HEADER, rows, 3)


def details(results: Results) -> Iterator[Block]:
    yield from misses(results)
    rows = [(*_cells(row), "passed" if row["passed"] else "MISSED") for row in results.gate.iter_rows(named=True)]
    yield Grid((*HEADER, "Result"), rows, 3, folded=f"All {count(len(rows), 'check')}")
    yield Note(
        "p is the chance of a result this bad from a study that just meets the limit, adjusted for the number of "
        "checks by Holm's method. A small study can show few misses, so its pass says little.",
        "aside",
    )


def files_for_ci(results: Results) -> dict[str, bytes]:
    return {"junit.xml": _junit(results), "summary.md": _markdown(results).encode()}


def _junit(results: Results) -> bytes:
    table, name = results.gate, printable(results.run["name"])
    counts = {"tests": str(len(table)), "failures": str(table["passed"].not_().sum()), "errors": "0"}
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, name=name)
    for row in table.iter_rows(named=True):
        model, what, check, wanted, found, p = map(printable, _cells(row))
        case = SubElement(suite, "testcase", classname=f"{name}.{model}", name=f"{what}: {check}, {row['against']}")
        if not row["passed"]:
            SubElement(case, "failure", message=f"wanted {wanted}, found {found} (adjusted p: {p})")
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _markdown(results: Results) -> str:
    title = f"{results.run['name']}: {'passed' if results.gate['passed'].all() else 'FAILED'}"
    return markdown([Heading(title), Note(verdict(results).reason), *details(results)])


def _cells(row: Row) -> tuple[str, ...]:
    """Under `HEADER`."""
    statistic = row["statistic"]
    if row["against"] == "measured":
        return "any", "none", statistic, "something to measure", MISSING, p_value(row["p_adjusted"])
    design = {name: row[name] for name in Sweep.model_fields if name in row}
    model = within(pair_name(row["model"], row["generating"]), design)
    what = {"fit": "all fits", "subject": f"subjects' {row['parameter']}"}.get(row["kind"]) or quantity(row)
    wanted = f"{row['against'].replace('baseline', 'as before,')} {_written(row['limit'], statistic)}"
    return model, what, statistic, wanted, _written(row["observed"], statistic), p_value(row["p_adjusted"])


def _written(value: float | None, statistic: str) -> str:
    if value is None:
        return MISSING
    if statistic in ("coverage", "failures"):
        return f"{value:.1%}"
    return number(value) if statistic in ("bias", "rmse", "correlation") else f"{value:g}"
