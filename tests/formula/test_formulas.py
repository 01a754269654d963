import numpy as np
import polars as pl
import pytest
from support import build, random_trials

from rlpipe import InputError
from rlpipe.formula import RandomTerm, design_matrix, parse_formula

FRAME = pl.DataFrame(
    {
        "x": [1.0, 2.0, 4.0, 8.0],
        "dose": [10, 0, 5, 0],
        "group": ["b", "a", "b", "a"],
        "my age": [20, 30, 40, 50],
        "phase": pl.Series(["late", "early", "early", "late"], dtype=pl.Enum(["late", "early"])),
    }
)


def design(terms):
    return {name: values.tolist() for name, values in design_matrix(terms, FRAME.get_column, 4).columns.items()}


def test_subject_effects_are_split_from_the_fixed_part():
    formula = parse_formula("~ a * b + (1 + x | p | id) + log(`a+b|c`) + (y || `my id`)")
    assert formula.fixed == "a * b + log(`a+b|c`)"
    assert formula.random == (RandomTerm("1 + x", "id", "p"), RandomTerm("y", "my id", None, correlated=False))
    assert parse_formula("~ (1 | id)").fixed == "1"


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("0 + group", {"group[a]": [0, 1, 0, 1], "group[b]": [1, 0, 1, 0]}),
        ("phase", {"Intercept": [1] * 4, "phase[early]": [0, 1, 1, 0]}),
        ("factor(dose)", {"Intercept": [1] * 4, "dose[5]": [0, 0, 1, 0], "dose[10]": [1, 0, 0, 0]}),
        ("factor(group, ref='b')", {"Intercept": [1] * 4, "group[a]": [0, 1, 0, 1]}),
        ("0 + log2(x) + center(`my age`)", {"log2(x)": [0, 1, 2, 3], "center(my age)": [-15, -5, 5, 15]}),
        ("0 + x:group", {"x:group[a]": [0, 2, 0, 8], "x:group[b]": [1, 0, 4, 0]}),
        ("0 + I(x > 2) + I(x ** 2)", {"I(x > 2)": [0, 0, 1, 1], "I(x ** 2)": [1, 4, 16, 64]}),
    ],
)
def test_design_columns(terms, expected):
    assert design(terms) == expected


@pytest.mark.parametrize(
    "terms",
    ["open('{0}', 'w')", "I(open('{0}', 'w'))", "{{open('{0}', 'w')}}", "x.to_csv('{0}')", "I([x.to_csv('{0}')])"],
)
def test_a_formula_runs_no_code(terms, tmp_path):
    with pytest.raises(InputError):
        design(terms.format(tmp_path / "made"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ xx", "Did you mean 'x'"),
        ("~ x +", "lacks a term"),
        ("~ (1 | id", "brackets"),
        ("~ x | id", r"Write subject effects as \(1 \| subject\)"),
        ("~ (1 | id) + (1 | subject)", "twice"),
        ("~ x + I(2 * x)", "collinear"),
        ("~ log(x)", "undefined on"),
        ("~ lgo(x)", "Did you mean 'log'"),
        ("~ I(9 ** 9 ** 9)", "data.derive"),
        ("~ factor(session, ref=7)", "no level '7'"),
        ("~ 0", "no fixed term"),
    ],
)
def test_mistakes_name_the_parameter_and_the_remedy(formula, message):
    with pytest.raises(InputError, match=message) as caught:
        build(random_trials(), {"alpha": formula})
    assert caught.value.key[:2] == ("parameters", "alpha")


def test_coefficients_and_loadings_give_back_the_design():
    frame = random_trials(n_subjects=6).with_columns(age=pl.col("id") ** 2)
    predictors = build(frame, {"alpha": "~ age * x + (0 + x | id)", "tau": 1}).predictors
    fixed = np.array([0.3, -0.1, 0.7, 0.2])
    coefficients = (predictors.loadings.numpy() @ fixed)[frame["id"] - 1]
    found = sum(
        coefficients[:, k] * predictors.columns.get(term, 1) for k, (_, term) in enumerate(predictors.coefficients)
    )
    age, x = frame["age"].to_numpy(), frame["x"].to_numpy()
    np.testing.assert_allclose(found, 0.3 - 0.1 * age + 0.7 * x + 0.2 * age * x)
    assert predictors.effects == (("alpha", "x"),)
