from typing import Any


def fit_rnn(*args: Any) -> Any:
    raise NotImplementedError


check_rnn = fit_rnn
