import math

import pytest

from rlpipe.errors import listing
from rlpipe.reporting.render.blocks import Grid, Heading
from rlpipe.reporting.render.markdown import markdown
from rlpipe.wording import interval, number, printable, quantity


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.23456, "1.235"),
        (0.0, "0.000"),
        (-0.00042, "-0.00042"),
        (3e-9, "3e-09"),
        (2e12, "2e+12"),
        (math.inf, "inf"),
        (math.nan, "n/a"),
        (None, "n/a"),
    ],
)
def test_a_number_keeps_two_digits(value, text):
    assert number(value) == text


@pytest.mark.parametrize(
    ("ends", "text"),
    [
        ((-0.00002, 0.5), "[-2e-05, 0.500]"),
        ((0.0, math.inf), "[0.000, inf]"),
        ((-math.inf, 0.00042), "[-inf, 0.00042]"),
        ((0.25, 1e30), "[0.250, 1e+30]"),
        ((None, 1.0), "[n/a, 1.000]"),
        ((None, None), "n/a"),
    ],
)
def test_an_interval_never_hides_its_side_of_zero(ends, text):
    assert interval(*ends) == text


def test_long_lists_are_counted():
    assert [listing(list("abc"[:n])) for n in range(4)] == ["", "a", "a and b", "a, b and c"]
    assert listing([str(k) for k in range(2000)]).endswith("7, 8 and 1,991 more")


def test_a_slope_is_named_in_its_spread():
    assert quantity({"parameter": "alpha", "term": "Intercept", "kind": "sd"}) == "sd(alpha)"
    assert quantity({"parameter": "alpha", "term": "dose", "kind": "sd"}) == "sd(alpha: dose)"


def test_control_codes_are_spelled_out():
    assert printable("é\x1b[2J\u202e") == r"é\x1b[2J\u202e"


def test_users_text_stays_text_in_markdown():
    page = markdown([Heading("<b>*a*"), Grid(["Model"], [["[x](y) | z\nw"]])])
    assert page.splitlines() == [r"## \<b\>\*a\*", "", "| Model |", "| --- |", r"| \[x\](y) \| z w |"]
