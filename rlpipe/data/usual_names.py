"""What labs call their columns."""

import re
from collections.abc import Sequence

USUAL = {
    "subject": "subject subjid subjectid participant participantid subj sub subid subjectnr subjectnumber ppt pid id "
    "workerid prolificpid animal mouse rat monkey",
    "session": "session sessionid sessionnum sessionnumber sess day visit entry",
    "block": "block blocknum blocknumber blockid blocktype run game round",
    "trial": "trial trialnum trialnumber trialno trialnr trialid trialindex iter",
    "choice": "choice choices subchoose chosen action response resp selection deck keypressed keypress key button a",
    "first": "choice1 stage1choice level1choice firstchoice action1",
    "choice2": "choice2 stage2choice level2choice secondchoice action2",
    "state2": "state2 state stage2state secondstate planet",
    "reward": "reward rewards outcome outcomes feedback payoff points win won r",
    "gain": "gain gains win wins",
    "loss": "loss losses",
    "cue": "cue stimulus stim s",
    "context": "context pair cond",
    "rt": "rt choicert responsetime reactiontime latency",
}
"""For each role, the likeliest name first, in lower case and without punctuation."""
PER_OPTION = {
    "reward": ("reward", "pay", "payoff", "outcome", "points"),
    "shown": ("object", "stimulus", "stim", "cue", "option", "shown", "choice", ""),
}
SIDES = (("left", "right"), ("l", "r"))
TELLING = [
    name for role in ("subject", "session", "trial", "choice", "first", "reward") for name in USUAL[role].split()
]
"""The names by which a header is known."""


def plain(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())


def candidates(role: str, columns: Sequence[str]) -> list[str]:
    found = [column for name in USUAL[role].split() for column in columns if plain(column) == name]
    if role == "subject" and not found:
        return [column for column in columns if re.search(r"(?i)^(subj|participant)|[ _.]id$", column)]
    return found


def option_columns(role: str, columns: Sequence[str]) -> dict[str, str]:
    """Such as pay1 and pay2, or L_reward and R_reward, each under the option that its name gives."""
    by_plain = {plain(column): column for column in columns}
    for stem in PER_OPTION[role]:
        series: list[Sequence[str]] = [*SIDES]
        if stem not in ("", "choice"):
            numbers = sorted(int(m[1]) for name in by_plain if (m := re.fullmatch(rf"{stem}(0|[1-9]\d?)", name)))
            series.append(list(map(str, numbers)))
        for options in series if stem else series[:1]:
            found = {key: by_plain.get(stem + key) or by_plain.get(key + stem, "") for key in options}
            if len(found) > 1 and all(found.values()):
                return found
    return {}
