"""From the names and contents of a table's columns to a `data` section and a family."""

from typing import Any

import polars as pl

from rlpipe.config import Data
from rlpipe.config.fields import listed
from rlpipe.data.cells import as_numbers
from rlpipe.data.checks.labels import names_what_is_shown, shown_columns
from rlpipe.data.checks.pairing import are_chances
from rlpipe.data.messages import some
from rlpipe.data.usual_names import candidates, option_columns, plain
from rlpipe.pipeline.starter.draft import Draft
from rlpipe.pipeline.starter.labels import find_labels, in_order_of, state_labels

HBAYESDM = {"ts_par7": {"level1choice", "level2choice"}, "pst_Q": {"type", "choice", "reward"}}
"""The families whose files there need recoding, by the columns that tell them."""


class Proposal(Draft):
    def __init__(self, frame: pl.DataFrame, given: Data, family: str | None) -> None:
        super().__init__(frame, given)
        self.wanted = family
        self.model: dict[str, Any] = {}
        if not self.take("subject"):
            self._guess_subject()
        self._keep_trials()
        self.n_subjects = self.cells(self.columns["subject"]).n_unique()
        guessed = self._responses()
        self.family = family or guessed
        self._order()

    def _guess_subject(self) -> None:
        if self.frame["_file"].n_unique() > 1:
            self.guess("subject", "_file", "no column names the subject, so each file is taken as one")
        elif "_entry_1" in self.frame:
            setting = "columns.subject=NAME (_entry_1 and _entry_2 hold each entry's subscripts)"
            raise self.ask("which column names the subject", setting)
        elif "_entry" in self.frame and 1 < self.frame["_entry"].n_unique() < self.frame.height:
            self.guess("subject", "_entry", "no field names the subject, so each entry of the array is taken as one")
        else:
            raise self.ask("which column names the subject", "columns.subject=NAME (_file if there is only one)")

    def _keep_trials(self) -> None:
        """PsychoPy also gives a row to each screen outside the loop of trials, and leaves its counter blank there."""
        choice, counters = self.name("choice"), candidates("trial", self.frame.columns)
        if self.given.filter or not choice or not all(plain(name).endswith("thisn") for name in counters):
            return
        answered = self.cells(choice).is_not_null()
        if loop := max(counters, key=lambda name: self.frame[name].filter(answered).count(), default=None):
            self.columns.setdefault("trial", loop)
            if n_outside := self.frame[loop].null_count():
                self.data["filter"] = f"{_quoted(loop)} IS NOT NULL"
                self.doubts["filter"] = f"the {n_outside:,} rows outside the loop of '{loop}' are left out"
                self.frame = self.frame.drop_nulls(loop)

    def _responses(self) -> str:
        """Finds their columns and the payoffs', and gives the family that they suggest."""
        names = set(map(plain, self.frame.columns))
        for family, telling in HBAYESDM.items():
            if telling | {"subjid"} <= names:
                self.data["layout"] = "hbayesdm"
                return family
        if self.name("choice2") and self.name("state2"):
            return self._two_steps()
        if not self.take("choice"):
            raise self.ask("which column holds the choice", "columns.choice=NAME")
        if (
            self.name("choice2")
            and self.columns["choice"] in candidates("first", self.frame.columns)
            and not self.wanted
        ):
            setting = "columns.state2=NAME (or --set data.columns.choice2=null for a task of one step)"
            raise self.ask(f"which state the second choice, '{self.name('choice2')}', was made in", setting)
        labels = find_labels(self, "choice")
        if payoffs := self._payoff_columns():
            self.columns["reward"] = payoffs
        elif "reward" not in self.columns and self.name("gain") and self.name("loss"):
            return self._gains_and_losses(labels)
        elif not self.take("reward"):
            raise self.ask("which column holds what was received", "columns.reward=NAME")

        if shown := listed(self.columns["shown"]) if "shown" in self.columns else shown_columns(self.frame, self.spare):
            return self._stimuli(shown, labels)
        if len(labels) == 2 and (cue := self.name("cue")) and self._is_go_no_go(labels):
            return self._go_no_go(cue, labels)
        if isinstance(self.columns["reward"], list):
            labels = in_order_of(self, "reward", labels)
        state_labels(self, "choice", labels)
        if "context" not in self.columns and (context := self.name("context") or self.name("cue")):
            self.guess("context", context, "each of its values gets values of its own. Remove it to share them")
        if self.wanted == "rlddm":
            self.take("rt")
        if self._is_iowa(labels) and (self.payoffs(listed(self.columns["reward"])) < 0).any():
            return "igt_pvl_delta"
        return "bandit2arm_delta" if len(labels) == 2 else "banditNarm_delta"

    def _payoff_columns(self) -> list[str]:
        """A column for each option, unless they hold only its chance of a reward."""
        sets, outcome = option_columns("reward", self.spare), self.name("reward")
        if (
            "reward" in self.columns
            or not sets
            or (outcome and are_chances(self.payoffs(sets[0]), self.cells(outcome)))
        ):
            return []
        return sets[0]

    def _stimuli(self, shown: list[str], labels: list[Any]) -> str:
        self.columns["shown"] = shown
        slots = [self.cells(name) for name in shown]
        choice = self.cells(self.columns["choice"])
        if names_what_is_shown(choice.set(~choice.is_in(labels).fill_null(False), None), slots):
            return "td"
        has_payoffs = isinstance(self.columns["reward"], list)
        state_labels(self, "choice", in_order_of(self, "reward" if has_payoffs else "shown", labels))
        if len(slots) == 2 and not any(slot.has_nulls() for slot in slots):
            return "pst_Q"
        if not self.wanted:
            self.model["options"] = {"action": "slot"}
        return "td"

    def _is_iowa(self, labels: list[Any]) -> bool:
        return len(labels) == 4 and "deck" in plain(self.columns["choice"])

    def _gains_and_losses(self, labels: list[Any]) -> str:
        columns = self.take("gain")
        self.take("loss")
        state_labels(self, "choice", in_order_of(self, "gain", labels) if isinstance(columns, list) else labels)
        gains = {gain for column in listed(columns) for gain in as_numbers(self.cells(column)).drop_nulls().unique()}
        return (
            "igt_pvl_delta"
            if self._is_iowa(labels) or (len(labels) == 4 and gains in ({50, 100}, {0.5, 1}))
            else "banditNarm_4par"
        )

    def _two_steps(self) -> str:
        choice = self.columns.setdefault("choice", self.name("first") or self.name("choice"))
        if not (choice and self.take("reward")):
            raise self.ask("the first choice or the reward", "columns.choice=NAME --set data.columns.reward=NAME")
        self.take("choice2")
        self.take("state2")
        first, states = find_labels(self, "choice"), find_labels(self, "state2")
        reached = self.cells(self.columns["state2"]).filter(self.cells(self.columns["choice"]) == first[0])
        states.sort(key=lambda state: -(reached == state).sum())  # the first choice's common state comes first
        for role, labels in (("choice", first), ("state2", states), ("choice2", find_labels(self, "choice2"))):
            state_labels(self, role, labels)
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
                raise self.ask(f"which of {some(labels)} means go", "choices=[NO_GO,GO]")
            self.doubts["choices"] = f"{labels[0]} is taken as no-go and {labels[1]} as go"
        state_labels(self, "choice", labels)
        payoffs = as_numbers(self.cells(self.columns["reward"])) if isinstance(self.columns["reward"], str) else None
        return "gng_m3" if payoffs is not None and (payoffs < 0).any() else "gng_m2"

    def _order(self) -> None:
        trial, session, block = self.take("trial"), self.take("session"), self.name("block")
        if "session" in self.given.columns.model_fields_set or not (trial and self._repeats(session, trial)):
            if block and self._varies(session, block) and "block" not in self.columns:
                self.guess("block", block, "values carry across blocks. If each has new options, name it as `session`")
            return
        # Trial numbers restart, so something else must say when.
        options = block, self.columns.get("context"), "_file"
        if not (restart := next((name for name in options if name and not self._repeats(session, name, trial)), None)):
            raise self.ask(f"why a subject has the same '{trial}' twice", "columns.session=NAME")
        if restart == self.columns.get("context") and not self.given.columns.context:
            del self.columns["context"], self.doubts["context"]
        name = restart
        if session:
            name = "sitting"
            self.data.setdefault("derive", {})[name] = f"{_quoted(session)} || ' / ' || {_quoted(restart)}"
        effect = "so learned values do too"
        if "shown" in self.columns and not session:  # new stimuli start afresh anyway
            effect, self.model["columns"] = "but each stimulus keeps its value", {"session": None, "block": name}
        self.guess("session", name, f"trial numbers restart with '{restart}', {effect}")

    def _repeats(self, *names: str | None) -> bool:
        keys = {self.cells(name).name for name in (self.columns["subject"], *names) if name}
        return self.frame.select(keys).n_unique() < self.frame.height

    def _varies(self, session: str | None, name: str) -> bool:
        keys = {self.cells(key).name for key in (self.columns["subject"], session) if key}
        return self.frame.select({*keys, self.cells(name).name}).n_unique() > self.frame.select(keys).n_unique()


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
