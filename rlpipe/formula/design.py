"""Terms to a design matrix, through formulaic, which is never handed code that could do harm."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.errors import InputError, suggest
from rlpipe.formula.parse import Formula

INTERCEPT = "Intercept"
MAX_COLUMNS = 200
MAX_INTERACTION_OPERATORS = 8  # each * can double the number of terms
FUNCTIONS = ("abs", "C", "center", "exp", "factor", "I", "log", "log10", "log2", "poly", "scale", "sqrt")
FACTOR_CALL = re.compile(r"\b(?:factor|C)\(\s*(`[^`]*`|\w+)\s*(?:,[^)]*)?\)")
SYNTAX = (ast.Name, ast.Load, ast.Constant, ast.Call, ast.keyword, ast.Compare, ast.cmpop, ast.BinOp)
ARITHMETIC = (ast.UnaryOp, ast.USub, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow)


@dataclass(frozen=True)
class Design:
    columns: dict[str, NDArray[np.float64]]
    variables: dict[str, pl.Series]
    """The data that the columns were made from."""
    factors: frozenset[str]
    """The variables that are categories, or have two values only."""
    at: Callable[[pl.DataFrame], dict[str, NDArray[np.float64]]]
    """The same columns for new values of the variables, among which every level of each factor must be."""


def design_matrix(terms: str, column: Callable[[str], pl.Series], n_rows: int) -> Design:
    """`column` gives a variable's values, none of them blank."""
    if terms == "1":
        return Design({INTERCEPT: np.ones(n_rows)}, {}, frozenset(), lambda new: {INTERCEPT: np.ones(new.height)})
    import formulaic  # slow to import, and most formulas do not need it

    if terms.count("*") - 2 * terms.count("**") > MAX_INTERACTION_OPERATORS or re.search(r"(\*\*|\^)\s*\d\d", terms):
        raise InputError(f"'{terms}' expands to too many terms. List the interactions that matter, as a:b.")
    try:
        formula = formulaic.SimpleFormula(formulaic.Formula(terms))
        names = {name for term in formula for factor in term.factors for name in _variables(factor)}
        variables = {name: column(name) for name in sorted(names)}
        matrix = _evaluate(formula, variables, n_rows)
    except (formulaic.errors.FormulaicError, SyntaxError, TypeError, ValueError) as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        reason = re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines()[0]
        raise InputError(f"cannot use '{terms}': {reason} Write terms such as x, log(x) or a * b.") from None
    if matrix.shape[1] > MAX_COLUMNS:
        raise InputError(f"'{terms}' has {matrix.shape[1]} columns, and the limit is {MAX_COLUMNS}. Drop terms.")
    for name, values in (columns := _named(matrix)).items():
        if n_bad := int((~np.isfinite(values)).sum()):
            raise InputError(f"{name} is infinite or undefined on {n_bad} rows. Shift or recode the variable.")
    factors = {name.strip("`") for name in FACTOR_CALL.findall(terms)}
    factors |= {name for name, values in variables.items() if not values.dtype.is_numeric() or values.n_unique() <= 2}
    spec = matrix.model_spec
    return Design(
        columns, variables, frozenset(factors), lambda new: _named(_evaluate(spec, new.to_dict(), new.height))
    )


def bare_variables(formula: Formula) -> list[str]:
    """Those outside any function, whose type alone decides whether they are slopes or factors."""
    written = [terms for terms in (formula.fixed, *(part.terms for part in formula.random)) if terms != "1"]
    if not written:
        return []
    import formulaic

    terms = (term for text in written for term in formulaic.SimpleFormula(formulaic.Formula(text)))
    return [factor.expr for term in terms for factor in term.factors if factor.eval_method.value == "lookup"]


def categories(formula: Formula) -> list[str]:
    """The variables that it makes categories of, even if they are numbers: in `factor`, or as groups."""
    terms = " + ".join([formula.fixed, *(part.terms for part in formula.random)])
    groups = [name for part in formula.random for name in part.group.split(":")]
    return [name.strip("`") for name in FACTOR_CALL.findall(terms)] + groups


def _evaluate(formula: Any, variables: Mapping[str, pl.Series], n_rows: int) -> Any:
    import pandas as pd

    data = pd.DataFrame({name: _to_pandas(values) for name, values in variables.items()}, index=range(n_rows))
    functions = {"abs": np.abs, "sqrt": np.sqrt, "factor": _factor, "C": _factor}
    with np.errstate(all="ignore"):
        return formula.get_model_matrix(data, context=functions, output="numpy", na_action="ignore")


def _named(matrix: Any) -> dict[str, NDArray[np.float64]]:
    return dict(zip(map(_tidy, matrix.model_spec.column_names), np.array(matrix, float).T, strict=True))


def _variables(factor: Any) -> list[str]:
    """The columns that a factor reads. Refuses any Python but arithmetic and the known functions."""
    if factor.eval_method.value != "python":
        return [factor.expr] if factor.eval_method.value == "lookup" else []
    quoted = re.findall(r"`([^`]*)`", factor.expr)
    nodes = list(ast.walk(ast.parse(re.sub(r"`[^`]*`", "_quoted", factor.expr), mode="eval").body))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    for function in called:
        if (name := ast.unparse(function)) not in FUNCTIONS:
            raise InputError(f"a formula cannot call {name}(). {suggest(name, FUNCTIONS)}")
    if not all(isinstance(node, SYNTAX + ARITHMETIC) and not _can_grow_without_limit(node) for node in nodes):
        raise InputError(f"cannot use '{factor.expr}' in a formula. Compute it in data.derive.")
    names = [node.id for node in nodes if isinstance(node, ast.Name) and node not in called]
    return [*quoted, *(name for name in names if name != "_quoted")]


def _can_grow_without_limit(node: ast.AST) -> bool:
    """Python's own integers and strings, unlike columns of floats, do: 9 ** 9 ** 9."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "poly":
        degrees = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
        return not all(isinstance(degree, ast.Constant) and degree.value in range(11) for degree in degrees)
    if not isinstance(node, ast.BinOp):
        return False
    inside = list(ast.walk(node))
    if isinstance(node.op, ast.Pow):
        return not any(isinstance(part, ast.Name) and part.id not in FUNCTIONS for part in inside)
    operands = (node.left, node.right)
    return any(isinstance(part, ast.Constant) and isinstance(part.value, str | bytes) for part in operands)


def _to_pandas(values: pl.Series) -> Any:
    import pandas as pd

    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        return values.cast(pl.Float64).to_numpy()
    if not isinstance(values.dtype, pl.Enum):
        values = values.cast(pl.String)
    levels = values.unique().sort()
    _check_levels(values.name, len(levels))
    return pd.Categorical.from_codes(values.rank("dense").to_numpy().astype(int) - 1, levels.to_list())


def _factor(values: Any, ref: object = None) -> Any:
    """`factor(x)` makes categories of numbers; `factor(x, ref='b')` also picks the reference level."""
    categories = values.astype("category")
    _check_levels(values.name, len(categories.cat.categories))
    categories = categories.cat.rename_categories(level_label)
    levels = list(categories.cat.categories)
    first = levels[0] if ref is None else level_label(ref)
    if first not in levels:
        raise InputError(f"'{values.name}' has no level '{first}'. {suggest(first, levels)}")
    return categories.cat.reorder_categories([first, *(level for level in levels if level != first)])


def _check_levels(name: str, count: int) -> None:
    if count == 1:
        raise InputError(f"'{name}' has one level only, so it has no effect to estimate. Drop the term.")
    if count > MAX_COLUMNS:
        raise InputError(f"'{name}' has {count} levels, and the limit is {MAX_COLUMNS}. Should it be numeric?")


def level_label(level: object) -> str:
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


def _tidy(name: str) -> str:
    """factor(dose, ref='low')[T.high] becomes dose[high]."""
    return FACTOR_CALL.sub(r"\1", name).replace("[T.", "[").replace("`", "")
