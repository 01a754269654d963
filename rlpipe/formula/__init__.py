"""Formulas: text to design matrices."""

from rlpipe.formula.design import INTERCEPT, design_matrix
from rlpipe.formula.parse import Formula, RandomTerm, parse_formula

__all__ = ["INTERCEPT", "Formula", "RandomTerm", "design_matrix", "parse_formula"]
