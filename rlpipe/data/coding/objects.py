"""Code displays of objects, such as `Red_Up`, whose elements carry values (cues) or can be answered (responses).

The shown cues of a trial are its *candidates*, in slot order. Each has a slot and a response.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from rlpipe.config import Label
from rlpipe.data.cells import as_text
from rlpipe.data.coding.responses import code_choices, meaning_of
from rlpipe.data.coding.roles import Role
from rlpipe.data.messages import holding, places, some
from rlpipe.data.needs import Cues
from rlpipe.data.trials import Displays
from rlpipe.errors import InputError, Key, suggest

Meaning = float | str
Display = tuple[str | None, ...]
FIELDS = ("cue", "slot", "response")


@dataclass(frozen=True)
class Objects:
    choice: pl.Series
    labels: dict[str, list[Any]]
    candidates: np.ndarray
    """[row, candidate, field], filled up with -1."""
    empty: list[pl.Series]
    """For each slot, the rows on which it shows nothing."""
    n_cues: int

    def code(self, frame: pl.DataFrame, action: Role, played: pl.Series) -> tuple[pl.DataFrame, Displays]:
        """The candidates' columns, the first of them that fits the action, and whether others do too."""
        cues, slots, responses = np.moveaxis(self.candidates, 2, 0)
        fits = responses == self.choice.fill_null(-2).to_numpy()[:, None]
        if (absent := pl.Series(~fits.any(1)) & played).any():
            raise InputError(
                f"{holding(frame, action.name, absent)}, but no cue shown on that trial has this response (a cue "
                "shown twice counts in its first slot). Check `shown` and the model's `cues`, or drop the rows.",
                action.key,
            )
        first, rows = fits.argmax(1), played.to_numpy()
        ordered = np.sort(responses[rows], 1)
        fewest = int((cues[rows] >= 0).sum(1).min(initial=cues.shape[1]))
        sharing = bool(((np.diff(ordered) == 0) & (ordered[:, 1:] >= 0)).any())
        columns = {
            f"_{name}_{k}": self.candidates[:, k, f] for f, name in enumerate(FIELDS) for k in range(cues.shape[1])
        }
        columns |= {
            "candidate": first,
            "slot": slots[np.arange(len(first)), first].clip(0),
            "n_responses": (np.diff(np.sort(responses, 1), prepend=-1) > 0).sum(1),
            "hidden": (fits.sum(1) > 1) & rows,
        }
        return pl.DataFrame(columns), Displays(self.n_cues, cues.shape[1], fewest, sharing)


def code_objects(
    frame: pl.DataFrame,
    roles: Mapping[str, Role],
    wanted: Cues,
    given: Sequence[Label] | None,
    missing: Sequence[Label],
    key: Key,
) -> Objects:
    """`given` lists the responses, and `key` is that of the model's options."""
    action, n_paid = roles["choice"], len(roles["reward"].names)
    if "shown" in roles:
        slots: list[Any] = roles["shown"].names
        shown = pl.DataFrame([as_text(frame[name]) for name in slots])
        objects = {name: _names(name) for name in pl.concat(shown.get_columns()).drop_nulls().unique().sort()}
        actions = set(map(meaning_of, frame[action.name].drop_nulls().unique())) - set(map(meaning_of, missing))
        by_slot = _names_slots(wanted, actions, objects, len(slots), key)
        listed = given or (None if by_slot else _responses(actions, objects))
        choice, labels = code_choices(frame, "choice", action, len(slots) if by_slot else None, listed, missing)
    else:  # the same options on every trial
        choice, labels = code_choices(frame, "choice", action, n_paid if n_paid > 1 else None, given, missing)
        slots, by_slot = labels, True
        shown = pl.DataFrame({str(label): [str(label)] * frame.height for label in labels})
        objects = {name: _names(name) for name in shown.columns}

    known = {meaning_of(name): name for names in objects.values() for name in names}
    for cue in wanted.cues or ():
        if meaning_of(cue) not in known:
            raise InputError(f"no object holds the cue '{cue}'. {suggest(cue, known.values())}", (*key, "cues"))
    cues = _numbered(wanted.cues or (objects if by_slot else labels))
    responses = None if by_slot else _numbered(labels)
    meanings = {name: list(map(meaning_of, names)) for name, names in objects.items()}

    which = shown.select(pl.struct(pl.all()).rank("dense") - 1).to_series().to_numpy()
    displays = shown[np.unique(which, return_index=True)[1]].rows()
    found = [_candidates(display, meanings, cues, responses) for display in displays]
    if mute := [d for d, candidates in enumerate(found) if any(response < 0 for _, _, response in candidates)]:
        raise InputError(
            f"{places(frame, pl.Series(np.isin(which, mute)))}: an object holds a cue but none of the responses "
            f"{some(labels)}. List them all as `choices`.",
            ("data", "choices"),
        )
    width = max(2, *map(len, found))
    table = np.array([candidates + [(-1, -1, -1)] * (width - len(candidates)) for candidates in found])
    return Objects(choice, {"choice": labels, "slot": slots}, table[which], [c.is_null() for c in shown], len(cues))


def _names(whole: str) -> list[str]:
    """What an object answers to: itself, and then each element."""
    return [whole, *whole.split("_")] if "_" in whole else [whole]


def _numbered(labels: Iterable[Any]) -> dict[Meaning, int]:
    return {meaning: k for k, meaning in enumerate(dict.fromkeys(map(meaning_of, labels)))}


def _names_slots(wanted: Cues, actions: set[Meaning], objects: Mapping[str, list[str]], n_slots: int, key: Key) -> bool:
    if wanted.action != "auto":
        return wanted.action == "slot"
    if actions.isdisjoint(meaning_of(name) for names in objects.values() for name in names):
        return True
    if actions <= set(range(n_slots + 1)):
        raise InputError(
            "the choices could be the numbers of slots or the names of what is shown. Say which, with the option "
            "`action: slot` or `action: object`.",
            (*key, "action"),
        )
    return False


def _responses(actions: set[Meaning], objects: Mapping[str, list[str]]) -> list[str]:
    """Every name at the positions that the actions come from, so that one which nobody chose still counts."""
    if actions <= set(map(meaning_of, objects)):
        names = set(objects)
    else:
        placed = [(k, name) for whole in objects for k, name in enumerate(whole.split("_"))]
        used = {k for k, name in placed if meaning_of(name) in actions}
        names = {name for k, name in placed if k in used} or set(objects)
    return sorted(names, key=lambda name: (isinstance(meaning_of(name), str), meaning_of(name)))


def _candidates(
    display: Display,
    meanings: Mapping[str, list[Meaning]],
    cues: Mapping[Meaning, int],
    responses: Mapping[Meaning, int] | None,
) -> list[tuple[int, int, int]]:
    found: dict[Meaning, tuple[int, int, int]] = {}
    for slot, whole in enumerate(display):
        names = meanings[whole] if whole is not None else []
        for cue in (name for name in names if name in cues):
            answers = [slot] if responses is None else [responses[n] for n in (cue, *names) if n in responses]
            found.setdefault(cue, (cues[cue], slot, answers[0] if answers else -1))
    return list(found.values())
