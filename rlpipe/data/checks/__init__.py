"""Check the reading against the data. The config or a guess says how to read a table; here the table gets its say.

Each check stops where the data contradict the reading, or leave it open in a way that changes the numbers, and names
the entry that settles it. Where the reading may well be a deliberate simplification, it returns a caution instead.
"""

from collections.abc import Callable

from rlpipe.data.checks.labels import check_labels_vary, check_rare_option, check_shown
from rlpipe.data.checks.pairing import check_pairing
from rlpipe.data.checks.reading import Reading
from rlpipe.data.checks.subjects import check_copies, check_spellings
from rlpipe.data.checks.trial_order import check_trial_order
from rlpipe.data.checks.values import check_codes, check_response_times, check_slopes
from rlpipe.data.messages import Problems

__all__ = ["Reading", "check_reading"]

CHECKS: dict[Callable[[Reading], str | None], str | None] = {
    check_spellings: "spellings",
    check_copies: "copies",
    check_trial_order: None,
    check_rare_option: None,
    check_labels_vary: "one_label",
    check_pairing: "pairing",
    check_shown: None,
    check_response_times: "response_times",
    check_codes: "codes",
    check_slopes: None,
}
"""Each with its word in `data.confirmed`, unless another entry can always settle it."""


def check_reading(reading: Reading) -> list[str]:
    problems, cautions = Problems(), []
    for check, doubt in CHECKS.items():
        if doubt not in reading.data.confirmed:
            with problems.noted():
                cautions.append(check(reading))
    problems.raise_any()
    return list(filter(None, cautions))
