"""Are the labels the options, and are the options the same on every trial?"""

import polars as pl

from rlpipe.data import sql
from rlpipe.data.cells import as_numbers, as_text
from rlpipe.data.checks.reading import Reading, if_meant
from rlpipe.data.messages import holding, some
from rlpipe.data.names import matching
from rlpipe.data.usual_names import option_columns
from rlpipe.errors import InputError

ENOUGH = 30  # trials, for the absence of a label to mean something
UNVARYING = 40  # trials: even a common state comes this often in a row less than once in a million
RARE = 0.1  # of the trials: a code that is commoner may well be an option
MOST_STIMULI = 1000
NEARLY_ALL = 0.95


def too_rare(chosen: pl.Series, n_options: int, received: pl.Series | None) -> bool:
    """Whether the rows of a label look like missed trials: very few, or few and all paid alike."""
    if n_options < 3 or len(chosen) < ENOUGH * n_options:
        return False
    paid_alike = received is not None and received.filter(chosen).n_unique() == 1 < received.n_unique()
    return chosen.sum() < len(chosen) * (min(RARE, 0.3 / n_options) if paid_alike else RARE / n_options)


def check_rare_option(reading: Reading) -> None:
    """Options that are not listed run from 1, so only the last can be a code for no response."""
    labels, coded = reading.trials.labels["choice"], reading.coded
    if reading.data.labels_of("choice") or reading.names("shown"):
        return
    last, (name,) = coded["choice"] == len(labels) - 1, reading.names("choice")
    if not too_rare(last, len(labels), coded.get_column("reward", default=None)):
        return
    every = f"If there are {len(labels)} options, list them as `choices`."
    if not last.any():
        message = f"nobody chose option {len(labels)} in column '{name}'. Check the family and the payoff columns."
        raise InputError(f"{message} {every}", ("data", "choices"))
    if all(len(reading.names(role)) == 1 for role in reading.outcomes):
        raise InputError(
            f"{holding(reading.table, name, last)}, on only {last.sum():,} of {len(last):,} trials. If that means no "
            f"response, list it as `missing`. {every}",
            ("data", "missing"),
        )


def check_labels_vary(reading: Reading) -> None:
    """A response that never varies has been recoded wrongly, or has lost an option to `missing`."""
    trials, coded = reading.trials, reading.coded
    for role in (role for role in ("choice", "state2", "choice2") if role in trials.labels):
        # A subject may keep to one option, but the task leads each to both states.
        by_subject = role == "state2" and coded[role].n_unique() > 1
        groups = coded.group_by("subject" if by_subject else pl.lit(None).alias("subject"), maintain_order=True)
        counts = groups.agg(n=pl.len(), low=pl.col(role).min(), high=pl.col(role).max())
        stuck = counts.filter(pl.col("n") >= UNVARYING, pl.col("low") == pl.col("high"))
        (name,) = reading.names(role)
        lost = trials.table[name].filter(trials.coded["missed"]).count() >= RARE * coded.height
        if stuck.is_empty() or (role == "choice" and not lost):
            continue
        subject, n, option, _ = stuck.row(0)
        remedy = f"Check `columns.{role}`, `choices` and `missing`."
        if role == "state2" and reading.data.layout:
            remedy = (
                "`layout` takes the state from second choices coded 1 to 4. Remove it, and name `columns.state2` "
                "and `columns.choice2`."
            )
        whose = f" of subject '{subject}'" if subject else ""
        raise InputError(
            f"`{role}` is {some([trials.labels[role][option]])} on all {n:,} scored trials{whose}. {remedy} "
            f"{if_meant('one_label')}",
            ("data", "layout" if reading.data.layout else "columns"),
        )


def shown_columns(table: pl.DataFrame, names: list[str]) -> list[str]:
    """Columns named like arm_left and arm_right that draw on one set of labels, and never show one twice."""
    for slots in option_columns("shown", names):
        if any(table[name].dtype.is_nested() for name in slots):
            continue
        first, second = (as_text(table[name]) for name in slots[:2])
        labels = pl.concat([first, second]).drop_nulls().unique()
        numbers = as_numbers(labels).drop_nulls()
        like_payoffs = (numbers % 1 != 0).any() or (numbers < 0).any() or (len(numbers) == 2 and 0 in numbers)
        apart = (first != second).sum() >= NEARLY_ALL * (first != second).count()
        if 1 < len(labels) <= MOST_STIMULI and apart and not like_payoffs and first.n_unique() > 1:
            return slots
    return []


def names_what_is_shown(choice: pl.Series, slots: list[pl.Series]) -> bool:
    """As against naming a slot. `Up` names `Red_Up`."""
    chosen = as_text(choice)
    among = [(as_text(slot) == chosen) | as_text(slot).str.split("_").list.contains(chosen) for slot in slots]
    return pl.select(pl.any_horizontal(among).sum()).item() >= NEARLY_ALL * chosen.count()


def check_shown(reading: Reading) -> str | None:
    """A model that learns about sides alone is a fair baseline, so this is a caution."""
    table, (choice,) = reading.table, reading.names("choice")
    if reading.is_settled("shown") or not reading.outcomes:
        return None
    derived = (word for expression in reading.data.derive.values() for word in sql.mentioned(expression))
    used = {*reading.in_use, *(name for word in derived for name in matching(word, table.columns))}
    if not (slots := shown_columns(table, [name for name in reading.spare if name not in used])):
        return None
    display = pl.concat_list(as_text(table[name]) for name in slots)
    if matching(choice, list(reading.data.derive)) or names_what_is_shown(table[choice], table[slots].get_columns()):
        display = display.list.sort()  # the choice follows the stimulus, wherever it stands
    # A family may keep its values apart by any column that it reads.
    learners = [reading.coded["sequence"], *(table[name] for name in reading.covariates if name not in reading.slopes)]
    keys = pl.DataFrame({str(k): cells for k, cells in enumerate(learners)})
    if keys.with_columns(display=display.list.join("\n")).n_unique() == keys.n_unique():
        return None
    return (
        f"{some(slots)} seem to hold the options on offer, which change from trial to trial, but the model keeps one "
        f"value for each label of '{choice}'. To learn about them, write `shown: [{', '.join(slots)}]` under "
        "`columns`, with a family such as pst_Q or td. If they do not matter, write `shown: null`."
    )
