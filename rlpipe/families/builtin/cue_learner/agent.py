"""One trial of the cue learner, put together from the parts that are on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlpipe.families.base import State, Table, Values
from rlpipe.families.builtin.cue_learner.parts import BUILT_IN, Function, Known
from rlpipe.families.rules import Categorical, Rule
from rlpipe.families.trial import Trial

REPEATS = {"cue": "sticky", "response": "sticky_response", "slot": "sticky_slot"}


@dataclass
class Opening(Rule):
    """Random on the opening trials. Unlike a mixture, it keeps the other rule's logarithms, which cannot underflow."""

    random: Tensor
    even: Rule
    later: Rule

    def log_prob(self, chosen: Tensor, /) -> Tensor:
        return torch.where(self.random, self.even.log_prob(chosen), self.later.log_prob(chosen))

    def probabilities(self) -> Tensor:
        return torch.where(self.random, self.even.probabilities(), self.later.probabilities())


@dataclass(frozen=True)
class Agent:
    on: frozenset[str]
    systems: tuple[str, ...]
    own: Mapping[str, Function]
    """The user's replacements."""

    @property
    def touches_all(self) -> bool:
        """Whether cues that are not shown change too. If not, a trial costs the same however many there are."""
        return "decay" in self.own or self._any("zeta", "zeta_wm", "bonus")

    def state(self, p: Values) -> dict[str, Any]:
        first = p.Q0 if "Q0" in self.on else 0
        by_cue = {f"_{system}": first for system in self.systems}
        if self.own or self._any("delta", "novelty") or p.initial == "first_outcome":
            by_cue["_counts"] = 0
        if p.initial == "first_outcome" and p._kinds.feedback:
            by_cue["_outcomes"] = 0  # which then lag behind the choices
        if self.touches_all and p.initial == "first_outcome":
            by_cue["_anchors"] = first
        if "reset" in self.on:
            by_cue["_block"] = -1
        state: dict[str, Any] = {
            name: [value] * p.sizes["cue"] if self.touches_all else Table(value, by="shown")
            for name, value in by_cue.items()
        }
        state |= {f"_last_{name}": -2 for name, weight in REPEATS.items() if self.own or weight in self.on}
        return state | {"_t": 0} | ({"_first_block": 0} if "reset" in self.on else {})

    def step(self, s: State, p: Values, trial: Trial) -> None:
        """Rescorla-Wagner learning about whichever cues are shown, with parts that are off until named.

        u = sign(r) |r|^gamma.  Q[c] += alpha (u - Q[c]), or alphaN if u < Q[c] and alphaP otherwise.
        Other cues: Q += zeta (Q0 - Q) - bonus sign(r).  A new block sets every Q to reset, and N to 0.
        B = delta sqrt(ln(t + 1) / (N + 1)) + novelty [N = 0] + the sticky weights, where N counts choices.
        m = softmax(beta (Q + B)) over the n cues shown.  With weight, a second system learns at rate 1 and decays
        by zeta_wm; its softmax makes up (1 - weight) min(1, capacity / set size) of m.
        P = (1 - x) m + x / n, where x = 1 - (1 - lapse) (1 - e) and e = epsilon or 1 / (1 + epsilon t).
        """
        n = p.sizes["candidate"]
        codes = {name: torch.stack([trial[f"_{name}_{k}"] for k in range(n)]) for name in REPEATS}
        cues = codes["cue"]
        shown = cues >= 0 if p.sizes["fewest"] < n else torch.ones_like(cues, dtype=torch.bool)
        holds = (cues[:, None] == torch.arange(p.sizes["cue"], device=cues.device)) if self.touches_all else None

        def of_shown(values: Tensor) -> Tensor:
            return values if holds is None else torch.where(holds, values, 0).sum(1)

        if "reset" in self.on:
            self._reset(s, p, trial)
        s._t = s._t + 1
        values = {system: of_shown(getattr(s, f"_{system}")) for system in self.systems}
        v = Known(on=self.on, t=s._t, cues=cues, shown=shown, systems=values)
        if hasattr(s, "_counts"):
            v.counts = of_shown(s._counts)
        repeats = [name for name in REPEATS if hasattr(s, f"_last_{name}")]
        for name in repeats:
            setattr(v, f"same_{name}", (codes[name] == getattr(s, f"_last_{name}")).double())

        v.bias = self._part("bias", v, p, trial)
        rule = self._rule(v, p, trial)
        v.chosen = trial.choose(rule, "candidate")
        made = {name: code @ v.chosen for name, code in codes.items()}
        trial.responses.update(choice=made["response"], slot=made["slot"])
        v.reward = trial.reward()
        v.utility = self._part("utility", v, p, trial)

        traced = {"q" if system == "RL" else "wm": x for system, x in values.items()} | {"prob": rule.probabilities()}
        trial.record(**{name: torch.where(shown, x, math.nan) for name, x in traced.items()})
        errors = {"pe" if system == "RL" else "pe_wm": v.utility - x @ v.chosen for system, x in values.items()}
        news = {"utility": v.utility, **errors}
        trial.record(**{name: torch.where(trial.feedback, x, math.nan) for name, x in news.items()})
        if hasattr(s, "_outcomes"):
            v.outcomes = of_shown(s._outcomes)
        for name in repeats:
            setattr(s, f"_last_{name}", made[name])
        picked = v.chosen > 0 if holds is None else made["cue"] == torch.arange(p.sizes["cue"], device=cues.device)
        self._learn(s, v, p, trial, picked)

    def _reset(self, s: State, p: Values, trial: Trial) -> None:
        """A cue is reset when it is first looked at in a block, which a table of shown cues needs."""
        block = trial["_block"]
        s._first_block = torch.where(s._t == 0, block, s._first_block)
        stale = (s._block != block) & (block != s._first_block)
        for name, value in (
            {f"_{system}": p.reset for system in self.systems} | {"_counts": 0, "_outcomes": 0}
        ).items():
            if hasattr(s, name):
                setattr(s, name, torch.where(stale, value, getattr(s, name)))
        s._block = block.expand_as(s._block)

    def _rule(self, v: Known, p: Values, trial: Trial) -> Rule:
        rule, random = self._part("choice", v, p, trial), self._part("exploration", v, p, trial)
        even = v.shown.double() / v.shown.double().sum()
        if "lapse" in self.on:
            random = p.lapse if random is None else 1 - (1 - p.lapse) * (1 - random)
        if random is not None:
            rule = Categorical((1 - random) * rule.probabilities() + random * even)
        return Opening(v.t <= p.threshold, Categorical(even), rule) if p.threshold else rule

    def _learn(self, s: State, v: Known, p: Values, trial: Trial, picked: Tensor) -> None:
        first_pick = getattr(v, "outcomes", v.counts) @ v.chosen == 0 if p.initial == "first_outcome" else None
        v.anchors = getattr(s, "_anchors", p.Q0 if "Q0" in self.on else 0)
        for system in self.systems:
            v.system, v.value, v.values = system, v.systems[system] @ v.chosen, getattr(s, f"_{system}")
            learned = self._part("learning", v, p, trial)
            learned = learned if first_pick is None else torch.where(first_pick, v.utility, learned)
            after = torch.where(picked, learned, self._part("decay", v, p, trial))
            setattr(s, f"_{system}", torch.where(trial.feedback, after, v.values))
        if first_pick is not None and self.touches_all:
            s._anchors = torch.where(
                trial.feedback, torch.where(picked & first_pick, v.utility, s._anchors), s._anchors
            )
        if hasattr(s, "_outcomes"):
            s._outcomes = s._outcomes + (picked & trial.feedback)
        if hasattr(s, "_counts"):
            s._counts = s._counts + picked

    def _part(self, name: str, v: Known, p: Values, trial: Trial) -> Any:
        return self.own.get(name, BUILT_IN[name])(v, p, trial)

    def _any(self, *names: str) -> bool:
        return not self.on.isdisjoint(names)
