"""What labs call their columns."""

import re
from collections.abc import Sequence

_NUMBERED = "(n|no|nr|num|number|count|counter|id|idx|index)"
USUAL = {
    "subject": "subject subjid subjectid participant participantid subj sub subid subjectnr subjectnumber ppt pid id "
    "workerid prolificpid animal mouse rat monkey",
    "session": "session sessionid sessionnum sessionnumber sess day visit entry",
    "block": "block blocknum blocknumber blockid blocktype run game round",
    "trial": "trial trialnum trialnumber trialno trialnr trialid trialindex iter thisn",
    "choice": "choice choices subchoose chosen action response resp selection deck keypressed keypress key button a",
    "first": "choice1 stage1choice level1choice firstchoice action1",
    "choice2": "choice2 stage2choice level2choice secondchoice action2",
    "state2": "state2 state stage2state secondstate finalstate planet",
    "reward": "reward rewards outcome outcomes feedback payoff points win won r",
    "gain": "gain gains win wins",
    "loss": "loss losses",
    "cue": "cue stimulus stim s",
    "context": "context pair cond",
    "rt": "rt choicert responsetime reactiontime latency",
}
"""For each role, the likeliest name first, in lower case and without punctuation."""
OTHERWISE = {
    "subject": r"^(subj|participant)|[ _.]id$",
    "block": rf"^block[ _.]?{_NUMBERED}$",
    "trial": rf"\.thisn$|^(n|num|i)[ _.]?trial$|^trials?[ _.]?{_NUMBERED}?$",
    "choice": r"\.(keys|resp|clicked_name)(\[\w+\])?$|^deck|deck$",
    "choice2": r"^(choice|action|resp|response).?(s|stage|step)?.?2$|^(s|stage|step).?2.?(choice|action|resp)",
    "first": r"^(choice|action|resp|response).?(s|stage|step)?.?1$|^(s|stage|step).?1.?(choice|action|resp)",
    "state2": r"^(?!.*(1|first|start))(.*[ _.])?(state|planet)",
    "rt": r"\.rt(\[\w+\])?$",
}
"""Patterns for a table that has none of those. PsychoPy and E-Prime name a column after its loop or screen, as in
trials.thisN, key_resp.keys and Stimulus.RESP."""
PER_OPTION = {
    "reward": "reward rew pay payoff outcome points",
    "shown": "object stimulus stim cue option opt shown choice arm bandit machine image img picture pic symbol sym "
    "shape fractal item card deck door colour color",
}
SIDES = (("left", "right"), ("l", "r"), ("top", "bottom"), ("up", "down"))
TELLING = [
    name for role in ("subject", "session", "trial", "choice", "first", "reward") for name in USUAL[role].split()
]
"""The names by which a header is known."""


def plain(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())


def words(name: object) -> list[str]:
    """payLeft_2 is pay, left and 2."""
    return re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).casefold())


def candidates(role: str, columns: Sequence[str]) -> list[str]:
    plain_names = [(column, plain(column)) for column in columns]
    found = [column for name in USUAL[role].split() for column, own in plain_names if own == name]
    if found or role not in OTHERWISE:
        return found
    return [column for column in columns if re.search(OTHERWISE[role], column, re.IGNORECASE)]


def option_columns(role: str, columns: Sequence[str]) -> list[list[str]]:
    """Each set such as pay1 and pay2, or L_reward and R_reward, the likeliest first."""
    by_plain, sets = {plain(column): column for column in columns}, []
    for stem in PER_OPTION[role].split():
        numbers = sorted(int(m[1]) for name in by_plain if (m := re.fullmatch(rf"{stem}(0|[1-9]\d?)", name)))
        for keys in (*SIDES, [] if stem == "choice" else list(map(str, numbers))):
            sets.append([by_plain.get(stem + key) or by_plain.get(key + stem, "") for key in keys])
    if role == "shown":
        sets.append([by_plain.get(side, "") for side in SIDES[0]])
    return [names for names in sets if len(names) > 1 and all(names)]
