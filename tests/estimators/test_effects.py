import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats
from scipy.special import expit, logit
from support import ONE_EFFECT, build, simulated_learners

from rlpipe.config import Fit
from rlpipe.estimators import fit_hierarchical
from rlpipe.model import Likelihood

FRAME = simulated_learners(24, 80, task="reversal").with_columns(
    drug=pl.Series(["placebo", "low", "high"]).gather(np.repeat(np.arange(24) % 3, 80)), age=pl.col("id") % 5 + 20
)


def fitted(alpha, frame=FRAME, **settings):
    model = build(frame, {"alpha": alpha, "tau": "~ 1"})
    found = fit_hierarchical(model, Likelihood(model), Fit(**settings))
    fixed = {
        q.term: row.numpy()
        for q, row in zip(found.quantities, found.population[0], strict=True)
        if q[::2] == ("alpha", "fixed")
    }
    return found.tables, fixed


@pytest.mark.parametrize("intervals", ["auto", "wald", "profile"])
def test_levels_and_contrasts_equal_the_terms_of_a_model_coded_for_them(intervals):
    tables, _ = fitted("~ drug + (1 | id)", intervals=intervals)
    _, means = fitted("~ 0 + drug + (1 | id)", intervals=intervals)
    _, from_low = fitted("~ factor(drug, ref='low') + (1 | id)", intervals=intervals)
    for level, *values in tables["levels"].select("level", "estimate", "lower", "upper").iter_rows():
        np.testing.assert_allclose(values, expit(means[f"drug[{level}]"][[0, 2, 3]]), atol=2e-3)
    contrast = tables["contrasts"].filter(contrast="placebo - low").row(0, named=True)
    np.testing.assert_allclose(
        [contrast[k] for k in ("estimate", "se", "lower", "upper")], from_low["drug[placebo]"], atol=5e-3
    )
    reach = (contrast["upper"] - contrast["estimate"]) / contrast["se"]
    degrees = optimize.brentq(lambda df: stats.t.ppf(0.975, df) - reach, 5, 16) if intervals == "auto" else None
    reference = {"wald": stats.norm, "profile": stats.t(21, scale=np.sqrt(24 / 21))}.get(intervals) or stats.t(degrees)
    assert contrast["p"] == pytest.approx(2 * reference.sf(abs(contrast["estimate"]) / contrast["se"]))
    assert contrast["natural"] == pytest.approx(
        expit(means["drug[placebo]"][0]) - expit(means["drug[low]"][0]), abs=1e-3
    )


def test_an_interaction_gives_cells_and_contrasts_within_them():
    tables, terms = fitted("~ drug * after_reversal + age")
    levels, contrasts = tables["levels"], tables["contrasts"]
    cell = levels.filter(factor="after_reversal, drug", level="before, high")["estimate"].item()
    assert logit(cell) == pytest.approx(terms["Intercept"][0] + terms["age"][0] * FRAME["age"].mean())
    within = contrasts.filter(factor="after_reversal", contrast="after - before")
    assert within["within"].to_list() == [None, "drug = high", "drug = low", "drug = placebo"]
    assert within["estimate"][1] == pytest.approx(terms["after_reversal[after]"][0])
    assert within["estimate"][0] == pytest.approx(within["estimate"][1:].mean())


def test_a_curve_follows_its_transform():
    tables, terms = fitted("~ scale(age) + I(age ** 2)")
    curve = tables["curves"]
    age = curve["value"].to_numpy()
    scaled = (age - FRAME["age"].mean()) / FRAME["age"].std()
    expected = terms["Intercept"][0] + terms["scale(age)"][0] * scaled + terms["I(age ** 2)"][0] * age**2
    assert (age[0], age[-1]) == (20, 24)
    np.testing.assert_allclose(curve["estimate"], expit(expected))
    assert curve.select(pl.col("estimate").is_between("lower", "upper").all()).item()


def test_a_column_with_one_value_is_no_factor():
    tables, terms = fitted("~ I(_row / n)", FRAME.with_columns(n=1000))
    intercept, slope = (values[0] for values in terms.values())
    assert tables["levels"].is_empty() and tables["contrasts"].is_empty()
    np.testing.assert_allclose(
        tables["curves"]["estimate"], expit(intercept + slope * tables["curves"]["value"] / 1000)
    )


def test_levels_of_text_keep_their_spelling():
    tables, terms = fitted("~ drug", FRAME.with_columns(pl.col("drug").replace({"high": "v1", "low": "v1.0"})))
    assert tables["levels"]["level"].to_list() == ["placebo", "v1", "v1.0"]
    assert tables["contrasts"].filter(contrast="v1 - placebo")["estimate"].item() == pytest.approx(terms["drug[v1]"][0])


def test_a_smooth_has_a_curve_for_each_level():
    curves = fitted("~ s(trial, k=5, by=drug)")[0]["curves"]
    assert curves["within"].unique(maintain_order=True).to_list() == ["drug = high", "drug = low", "drug = placebo"]
    assert not curves["upper"].has_nulls()


def test_reliability_is_the_squared_correlation_of_estimates_with_the_truth():
    model = build(simulated_learners(1500, 40), ONE_EFFECT)
    truth = model.predictors.loadings @ model.predictors.loadings.new_tensor([-0.6, 1.1])
    truth[:, 0] += truth.new_tensor(np.random.default_rng(0).normal(0, 0.8, 1500))
    found = fit_hierarchical(model, Likelihood(model, model.simulate(truth[None], [1], 1)), Fit(intervals="wald"))
    seen = np.corrcoef(truth[:, 0], found.coefficients[0, :, 0])[0, 1] ** 2
    assert found.tables["reliability"].rows() == [("alpha", pytest.approx(seen, abs=0.08))]


def test_a_subject_at_chance_is_named():
    frame = simulated_learners(10, 200, truth={"alpha": 0.35, "tau": 5})
    coin = pl.Series(np.random.default_rng(0).integers(1, 3, frame.height))
    tables, _ = fitted("~ (1 | id)", frame.with_columns(choice=pl.when(id=4).then(coin).otherwise("choice")))
    assert tables["chance"].filter("at_chance")["subject"].to_list() == ["4"]


def test_a_formula_on_the_subjects_own_behaviour_fits_but_is_not_simulated():
    derive = {"derive": {"last": "COALESCE(LAG(choice) OVER (PARTITION BY id ORDER BY trial), 1)"}}
    model = build(FRAME, {"alpha": "~ last"}, data_keys=derive)
    assert "column 'last'" in model.why_no_simulation
    assert build(FRAME, {"alpha": "~ age"}, data_keys=derive).why_no_simulation is None
