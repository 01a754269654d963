"""Folders written by each released format, from simulated data, must go on opening. Never regenerate them."""

from pathlib import Path

import polars as pl
import pytest

import rlpipe
from rlpipe.pipeline.folder import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_an_old_results_folder_opens_whole(version):
    folder = Path(__file__).parent / f"format_{version}"
    results, files = rlpipe.open_results(folder), list(folder.glob("*.parquet"))
    assert {"fits", "simulations", "coverage"} <= {file.stem for file in files}
    for file in files:
        assert getattr(results, file.stem).equals(pl.read_parquet(file))
    assert results.failures == []
