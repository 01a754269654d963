"""The example configs read the public files as they stand."""

from pathlib import Path

import pytest

import rlpipe

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_is_valid(shared, config):
    assert all(about["n_scored"] for about in rlpipe.validate(config, threads=1).run["models"].values())


def test_jspsych_exports_give_the_fits_of_the_tidy_file(shared, tmp_path):
    quick = "fit={method: mle, starts: 2, intervals: wald}"
    raw = rlpipe.report(CONFIGS / "nussenbaum2020_jspsych.yaml", overrides=[quick], out=tmp_path, threads=1)
    same = f"data.filter=subject_id IN {tuple(raw.fits['subject'])}"
    tidy = rlpipe.fit(CONFIGS / "nussenbaum2020_twostep.yaml", overrides=[quick, same], save=False, threads=1)
    ours, theirs = (results.fits.sort("subject") for results in (raw, tidy))
    assert len(ours) == 12 and ours["n_obs"].equals(theirs["n_obs"])
    assert ours["loglik"].to_list() == pytest.approx(theirs["loglik"].to_list(), abs=1e-4)
    assert (tmp_path / "report.html").exists()


def test_a_matlab_file_gives_the_published_likelihood(shared, tmp_path):
    results = rlpipe.report(CONFIGS / "chase2024_mice_matlab.yaml", overrides=["fit.starts=4"], out=tmp_path, threads=1)
    assert results.fits["loglik"].sum() == pytest.approx(-28140.79, abs=0.02)
    assert (tmp_path / "report.html").exists()
