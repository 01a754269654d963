"""Formulas: text to design matrices."""

from rlpipe.formula.design import INTERCEPT, Design, design_matrix
from rlpipe.formula.parse import Formula, RandomTerm, parse_formula
from rlpipe.formula.smooths import wiggles

__all__ = ["INTERCEPT", "Design", "Formula", "RandomTerm", "design_matrix", "parse_formula", "wiggles"]
