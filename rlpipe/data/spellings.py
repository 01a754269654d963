"""Labels that differ only in how they were typed or stored."""

import polars as pl


def unspelled(labels: pl.Series) -> pl.Series:
    """What `S_01`, `s-1` and `s1.0` share. Signs stay, since `A+` is not `A-`."""
    text = labels.cast(pl.String).str.normalize("NFKC").str.to_lowercase().str.strip_chars()
    text = text.str.replace(r"(\d)\.0+$", "${1}").str.replace_all(r"(^|\D)0+(\d)", "${1}${2}")
    return text.str.replace_all(r"(\pL)[\s_-]+([\pL\d])", "${1}${2}")


def unspelled_ids(labels: pl.Series) -> pl.Series:
    """The same for subjects, of whom `sub-01` is also `1`."""
    return unspelled(labels).str.replace(r"^(subject|subj|sub|participant)(\d)", "${2}")
