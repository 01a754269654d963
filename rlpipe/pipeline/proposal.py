"""From the names and contents of a table's columns to a `data` section and a family."""

from collections import Counter
from typing import Any
from unicodedata import normalize

import polars as pl

from rlpipe.config import Data
from rlpipe.data.cells import as_numbers, as_text
from rlpipe.data.messages import some
from rlpipe.data.names import find
from rlpipe.data.responses import meaning_of
from rlpipe.errors import InputError
from rlpipe.pipeline.naming import candidates, option_columns, plain

NO_RESPONSE = ("none", "timeout", "miss", "missed", "missing", "noresponse", "noresp", "tooslow", "late", "")
MAX_LABELS = 32
RARE = 0.1  # of the trials: a code that is commoner may well be an option
STRAY = 0.002  # a label that is rarer, or is there only once, may well be a slip
HBAYESDM = {"ts_par7": {"level1choice", "level2choice"}, "pst_Q": {"type", "choice", "reward"}}
"""The families whose files there need recoding, by the columns that tell them."""


class Proposal:
    """What `given` says stands. `doubts` holds, by key, every guess that the data could not confirm."""

    def __init__(self, frame: pl.DataFrame, given: Data, family: str | None) -> None:
        self.frame, self.given, self.wanted = frame, given, family
        self.data: dict[str, Any] = given.model_dump(mode="json", exclude_unset=True, exclude={"path"})
        self.columns: dict[str, Any] = self.data.setdefault("columns", {})
        self.model: dict[str, Any] = {}
        self.doubts: dict[str, str] = {}
        if not self._take("subject"):
            if frame["_file"].n_unique() == 1:
                raise self._ask("which column names the subject", "columns.subject=NAME (_file if there is only one)")
            self._guess("subject", "_file", "no column names the subject, so each file is taken as one")
        self.n_subjects = self._cells(self.columns["subject"]).n_unique()
        guessed = self._responses()
        self.family = family or guessed
        self._order()

    def _responses(self) -> str:
        """Finds their columns and the payoffs', and gives the family that they suggest."""
        names = set(map(plain, self.frame.columns))
        for family, telling in HBAYESDM.items():
            if telling | {"subjid"} <= names:
                self.data["layout"] = "hbayesdm"
                return family
        if self._name("choice2") and self._name("state2"):
            return self._two_steps()
        if not self._take("choice"):
            raise self._ask("which column holds the choice", "columns.choice=NAME")
        labels, payoffs = self._labels("choice"), option_columns("reward", self.frame.columns)
        if payoffs:
            self.columns.setdefault("reward", list(payoffs.values()))
        elif "reward" not in self.columns and self._name("gain") and self._name("loss"):
            gains = set(as_numbers(self.frame[str(self._take("gain"))]).drop_nulls())
            self._take("loss")
            self._list("choice", labels)
            return "igt_pvl_delta" if len(labels) == 4 and gains in ({50, 100}, {0.5, 1}) else "banditNarm_4par"
        elif not self._take("reward"):
            raise self._ask("which column holds what was received", "columns.reward=NAME")

        if shown := self.columns.get("shown") or list(option_columns("shown", self.frame.columns).values()):
            self.columns["shown"] = shown
            objects = {name for column in shown for name in as_text(self._cells(column)).drop_nulls().unique()}
            elements = {meaning_of(part) for name in objects for part in (name, *name.split("_"))}
            if elements.isdisjoint(map(meaning_of, labels)):
                self._list("choice", self._in_order_of(shown, option_columns("shown", shown), labels))
            return "td"
        if len(labels) == 2 and (cue := self._name("cue")) and self._is_go_no_go(labels):
            return self._go_no_go(cue, labels)
        if isinstance(paying := self.columns["reward"], list):
            labels = self._in_order_of(paying, option_columns("reward", paying), labels)
        self._list("choice", labels)
        if "context" not in self.columns and (context := self._name("context") or self._name("cue")):
            self._guess("context", context, "each of its values gets values of its own. Remove it to share them")
        if self.wanted == "rlddm":
            self._take("rt")
        return "bandit2arm_delta" if len(labels) == 2 else "banditNarm_delta"

    def _two_steps(self) -> str:
        if not (
            self.columns.setdefault("choice", self._name("first") or self._name("choice")) and self._take("reward")
        ):
            raise self._ask("the first choice or the reward", "columns.choice=NAME --set data.columns.reward=NAME")
        self._take("choice2"), self._take("state2")
        first, states = self._labels("choice"), self._labels("state2")
        reached = self._cells(self.columns["state2"]).filter(self._cells(self.columns["choice"]) == first[0])
        states.sort(key=lambda state: -(reached == state).sum())  # the first choice's common state comes first
        for role, labels in (("choice", first), ("state2", states), ("choice2", self._labels("choice2"))):
            self._list(role, labels)
        return "ts_par7"

    def _is_go_no_go(self, labels: list[Any]) -> bool:
        texts = self.frame.select(pl.col(pl.String))
        named = any(set(map(plain, cells.drop_nulls().unique().head(3))) == {"go", "nogo"} for cells in texts)
        pressed = plain(self.columns["choice"]) == "keypressed" and set(labels) == {0, 1}
        return named or pressed or (self.wanted or "").startswith("gng")

    def _go_no_go(self, cue: str, labels: list[Any]) -> str:
        if plain(cue) != "cue":
            self.data.setdefault("derive", {})["cue"] = cue if cue.isalnum() else _quoted(cue)
        if set(map(plain, labels)) == {"go", "nogo"}:
            labels = sorted(labels, key=lambda label: plain(label) == "go")
        elif not self.given.choices:
            if set(labels) != {0, 1}:
                raise self._ask(f"which of {some(labels)} means go", "choices=[NO_GO,GO]")
            self.doubts["choices"] = f"{labels[0]} is taken as no-go and {labels[1]} as go"
        self._list("choice", labels)
        payoffs = as_numbers(self._cells(self.columns["reward"])) if isinstance(self.columns["reward"], str) else None
        return "gng_m3" if payoffs is not None and (payoffs < 0).any() else "gng_m2"

    def _in_order_of(self, columns: list[str], named: dict[str, str], labels: list[Any]) -> list[Any]:
        """The labels in the order of a column for each option, which their names or the payoffs received must tell."""
        if self.given.choices or set(map(meaning_of, labels)) <= set(range(1, len(columns) + 1)):
            return self.given.labels_of("choice") or list(range(1, len(columns) + 1))
        keys = {column: key for key, column in named.items()}
        received, choice = candidates("reward", self.frame.columns), self._cells(self.columns["choice"])

        def belongs(label: Any, column: str) -> bool:
            if received and columns == self.columns["reward"]:
                return bool(
                    (as_numbers(self._cells(column)) == as_numbers(self.frame[received[0]]))
                    .filter(choice == label)
                    .all()
                )
            key, name = keys.get(column, ""), plain(label).removeprefix("arrow")
            return name == key or (name in ("l", "r", "left", "right") and name[0] == key[:1])

        matches = [[label for label in labels if belongs(label, column)] for column in columns]
        ordered = [own[0] for own in matches if len(own) == 1]
        if not len(set(ordered)) == len(columns) == len(labels):
            raise self._ask(f"which of {some(labels)} goes with each of {some(columns)}", "choices=[FIRST,SECOND]")
        return ordered

    def _labels(self, role: str) -> list[Any]:
        """A response's labels, sorted. Codes for no response go to `missing`."""
        cells = self._cells(self.columns[role])
        labels = cells.drop_nulls().unique().sort().to_list()
        if cells.null_count() > len(cells) / 3 and not self.given.filter:
            raise self._ask(f"which rows are trials, as '{cells.name}' is often blank", 'filter="CONDITION"')
        if not 2 <= len(labels) <= MAX_LABELS:
            raise self._ask(f"where the choice is: '{cells.name}' has {len(labels):,} value(s)", f"columns.{role}=NAME")
        if listed := self.given.labels_of(role):
            if "missing" not in self.given.model_fields_set:
                words = (label for label in labels if isinstance(meaning_of(label), str) and label not in listed)
                self._take_as_missing(cells, [word for word in words if plain(word) in NO_RESPONSE])
            return listed
        if "missing" in self.given.model_fields_set:
            misses = set(map(meaning_of, self.given.missing))
            return self._checked(cells, [label for label in labels if meaning_of(label) not in misses])
        numbers = [label for label in labels if not isinstance(meaning_of(label), str)]
        codes = [label for label in labels if label not in numbers and plain(label) in NO_RESPONSE]
        odd = [label for label in numbers if float(label) <= 0 or float(label) in (99, 999, 9999)]
        if len(labels) - len(codes) - len(odd) < 2:  # as with options coded 0 and 1
            odd = [label for label in odd if float(label) != 0]
        if odd and len(labels) - len(codes) - len(odd) >= 2:
            if cells.is_in(odd).sum() > RARE * len(cells):
                raise self._ask(
                    f"whether {some(odd)} in '{cells.name}' means no response", "missing=[CODES], or [] for none"
                )
            codes += odd
        self._take_as_missing(cells, codes)
        return self._checked(cells, [label for label in labels if label not in codes])

    def _take_as_missing(self, cells: pl.Series, codes: list[Any]) -> None:
        if codes:
            self.data["missing"] = list(dict.fromkeys([*self.data.get("missing", ()), *codes]))
            where = f"{cells.is_in(codes).sum():,} of {len(cells):,} rows of '{cells.name}'"
            self.doubts.setdefault("missing", f"{some(codes)} is taken as no response, on {where}")

    def _checked(self, cells: pl.Series, labels: list[Any]) -> list[Any]:
        """A misspelt label must not become one more option."""
        alike = Counter(plain(normalize("NFKC", label)) or label for label in labels if isinstance(label, str))
        rare = [label for label in labels if (cells == label).sum() <= max(1, STRAY * len(cells))]
        if len(labels) > 2 and (rare or max(alike.values(), default=1) > 1):
            what = f"whether all of {some(labels, 12)} in '{cells.name}' are options, as some are rare or alike"
            raise self._ask(what, "choices=[LABELS], and correct any others or list them as data.missing")
        return labels

    def _list(self, role: str, labels: list[Any]) -> None:
        if not self.given.labels_of(role) and list(map(meaning_of, labels)) != list(range(1, len(labels) + 1)):
            listed = self.data.get("choices") or {}
            listed = (listed if isinstance(listed, dict) else {"choice": listed}) | {role: labels}
            self.data["choices"] = labels if list(listed) == ["choice"] else listed

    def _order(self) -> None:
        trial, session, block = self._take("trial"), self._take("session"), self._name("block")
        if "session" in self.given.columns.model_fields_set or not (trial and self._repeats(session, trial)):
            if block and self._varies(session, block) and "block" not in self.columns:
                self._guess("block", block, "values carry across blocks. If each has new options, name it as `session`")
            return
        # Trial numbers restart, so something else must say when.
        options = block, self.columns.get("context"), "_file"
        if not (restart := next((name for name in options if name and not self._repeats(session, name, trial)), None)):
            raise self._ask(f"why a subject has the same '{trial}' twice", "columns.session=NAME")
        if restart == self.columns.get("context"):
            del self.columns["context"], self.doubts["context"]
        name = restart
        if session:
            name = "sitting"
            self.data.setdefault("derive", {})[name] = f"{_quoted(session)} || ' / ' || {_quoted(restart)}"
        effect = "so learned values do too"
        if "shown" in self.columns and not session:  # new stimuli start afresh anyway
            effect, self.model["columns"] = "but each stimulus keeps its value", {"session": None, "block": name}
        self._guess("session", name, f"trial numbers restart with '{restart}', {effect}")

    def _repeats(self, *names: str | None) -> bool:
        keys = {self._cells(name).name for name in (self.columns["subject"], *names) if name}
        return self.frame.select(keys).n_unique() < self.frame.height

    def _varies(self, session: str | None, name: str) -> bool:
        keys = {self._cells(key).name for key in (self.columns["subject"], session) if key}
        return self.frame.select({*keys, self._cells(name).name}).n_unique() > self.frame.select(keys).n_unique()

    def _name(self, role: str) -> str | None:
        """The likeliest column that has no other role."""
        if role in self.columns:
            return self.columns[role]
        return next((name for name in candidates(role, self.frame.columns) if name not in self.columns.values()), None)

    def _take(self, role: str) -> str | None:
        if role not in self.columns and (name := self._name(role)):
            self.columns[role] = name
            if rivals := [rival for rival in candidates(role, self.frame.columns) if rival != name]:
                self.doubts[role] = f"'{name}' is taken as the {role}, but {some(rivals)} could be"
        return self.columns.get(role)

    def _guess(self, role: str, name: str, doubt: str) -> None:
        self.columns[role], self.doubts[role] = name, f"{role} is '{name}': {doubt}"

    def _cells(self, name: str) -> pl.Series:
        return self.frame[find(name, self.frame.columns)]

    def _ask(self, what: str, setting: str) -> InputError:
        columns = some([name for name in self.frame.columns if not name.startswith("_")], 40)
        return InputError(f"cannot tell {what}. Say so with --set data.{setting}. The columns are {columns}.")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
