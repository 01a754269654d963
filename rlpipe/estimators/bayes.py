from typing import Any


def fit_bayes(*args: Any) -> Any:
    raise NotImplementedError


check_bayes = fit_bayes
