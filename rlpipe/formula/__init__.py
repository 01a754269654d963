"""Formulas: text to design matrices."""

from rlpipe.formula.design import INTERCEPT, Design, bare_variables, categories, design_matrix, level_label
from rlpipe.formula.parse import Formula, RandomTerm, parse_formula
from rlpipe.formula.smooths import wiggles
from rlpipe.formula.terms import Component

__all__ = [
    "INTERCEPT",
    "Component",
    "Design",
    "Formula",
    "RandomTerm",
    "bare_variables",
    "categories",
    "design_matrix",
    "level_label",
    "parse_formula",
    "wiggles",
]
