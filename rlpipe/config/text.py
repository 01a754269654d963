"""Bytes to text, for configs and data files alike."""

from charset_normalizer import from_bytes

from rlpipe.errors import InputError


def decode(raw: bytes, name: str) -> str:
    """The text of a file, with plain line ends."""
    matches = from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0)
    # Bytes are hardly ever valid UTF-8 by accident, however odd its text looks to the detector.
    match = min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset, default=None)
    if match is None:
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
