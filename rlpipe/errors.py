"""The errors that a user can mend. The command line shows them without a traceback."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

Key = tuple[str | int, ...]

MAX_LISTED = 10


class InputError(Exception):
    """A bad config, data file or model. The message says what is wrong and how to mend it.

    `key` is the config entry to blame, such as `("data", "columns", "choice")`. The pipeline turns it
    into a file and line.
    """

    def __init__(self, message: str, key: Key = ()) -> None:
        super().__init__(message)
        self.key = key


@contextmanager
def under(*prefix: str | int) -> Iterator[None]:
    """Let code that knows only part of the config blame a key relative to that part."""
    try:
        yield
    except InputError as error:
        error.key = (*prefix, *error.key)
        raise


def listing(items: Sequence[str]) -> str:
    """As in "a, b and c". A long list ends with the number left out."""
    if len(items) > MAX_LISTED:
        items = [*items[: MAX_LISTED - 1], f"{len(items) - MAX_LISTED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `name`, or else lists them."""
    by_lower = {option.lower(): option for option in valid}
    if nearest := get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    if not by_lower:
        return "Remove it: there is nothing to choose from."
    names = list(by_lower.values())
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."
