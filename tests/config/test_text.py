from hypothesis import given
from hypothesis import strategies as st

from rlpipe.config.text import decode


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=8), st.integers(1, 40))
def test_valid_utf_8_is_read_as_utf_8(label, n_lines):
    text = "# the labels, in the order of the options\n" * n_lines + f'choices: [left, "{label}妓很急称妓"]\n'
    assert decode(text.encode(), "study.yaml") == text
