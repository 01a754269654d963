from pathlib import Path

from typer.testing import CliRunner

from rlpipe.cli import app
from rlpipe.reporting.catalogue import catalogue_markdown, with_tables

ROOT = Path(__file__).parents[1]


def test_the_schema_is_current():
    expected = CliRunner().invoke(app, ["schema"]).output
    assert (ROOT / "schemas/config.schema.json").read_text() == expected, "run `make generated`"


def test_the_catalogue_is_current():
    assert (ROOT / "docs/families.md").read_text("utf-8") == catalogue_markdown(), "run `make generated`"


def test_the_reference_of_result_tables_is_current():
    page = (ROOT / "docs/results.md").read_text("utf-8")
    assert page == with_tables(page), "run `make generated`"
