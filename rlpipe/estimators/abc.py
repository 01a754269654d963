from typing import Any


def fit_abc(*args: Any) -> Any:
    raise NotImplementedError


check_abc = fit_abc
