"""Formulas: text to design matrices."""

from rlpipe.formula.design import INTERCEPT, Design, design_matrix, level_label
from rlpipe.formula.parse import Formula, RandomTerm, parse_formula
from rlpipe.formula.smooths import wiggles

__all__ = ["INTERCEPT", "Design", "Formula", "RandomTerm", "design_matrix", "level_label", "parse_formula", "wiggles"]
