"""Design planning: power, precision and recovery at each point of a sweep."""

from collections.abc import Iterator, Sequence
from operator import le

from rlpipe.errors import listing
from rlpipe.reporting import recovery
from rlpipe.reporting.render.blocks import Block, Facts, Grid, Note, Verdict
from rlpipe.reporting.view import View
from rlpipe.results import part_name
from rlpipe.studies.recovery.coverage import QUANTITY
from rlpipe.wording import Row, percent, quantity, sentences

TITLES = {"n_subjects": "Subjects", "n_trials": "Trials", "effect_scale": "Effect scale"}
ENOUGH_POWER = 0.8


def verdict(pair: View) -> Verdict:
    if not pair.swept:
        return recovery.verdict(pair)
    found = [(point, recovery.verdict(design)) for point, design in pair.designs]
    sound = [f"({part_name(point)})" for point, own in found if own.answer == "Yes"]
    power = sentences(*_enough_power(pair))
    if len(sound) == len(found):
        return Verdict("Yes", sentences(f"They do in all {len(found)} designs.", power), "good")
    if sound:
        reason = f"They do in {len(sound)} of {len(found)} designs: {listing(sound)}."
        return Verdict("In part", sentences(reason, power), "caution")
    # The last design that recovers in part speaks for all, or else the last of any.
    point, shown = ([(point, own) for point, own in found if own.answer == "In part"] or found)[-1]
    reason = sentences(shown.reason, f"That is for the design ({part_name(point)}).", power)
    return Verdict(shown.answer, reason, shown.tone)


def summary(pair: View) -> Iterator[Block]:
    n_rep, coverage = pair.config["recovery"]["n_rep"], pair["coverage"]
    yield Facts({"Replicates": f"{n_rep:,} of each design", "Failed fits": recovery.failed_fits(pair)})

    def point(row: Row) -> dict[str, str]:
        return {TITLES[name]: f"{row[name]:,.10g}" for name in pair.swept}

    rows = [
        {"Quantity": "" if k else quantity(row)}
        | point(row)
        | recovery.in_units(row, "Truth", "Bias", "RMSE", "Width")
        | {"Coverage, %": percent(row["coverage"]), "Power": recovery.power(row)}
        | ({"Failed": f"{row['n_failed']:,}"} if coverage["n_failed"].sum() else {})
        for own in coverage.partition_by(QUANTITY)
        for k, row in enumerate(own.iter_rows(named=True))
    ]
    if rows:
        yield Grid.of(rows)
        key = f"On the link scale. Width is that of the 95% interval, on average. {recovery.POWER_KEY}"
        if fewest := min(filter(None, coverage["n_intervals"]), default=None):
            key += f" The Monte Carlo error of a share is at most {100 * 0.5 / fewest**0.5:.1f} points."
        yield Note(key, "aside")
    rows = [
        {"Subjects' values": "" if k else row["parameter"]} | point(row) | recovery.subject_cells(row)
        for own in recovery.varying_subjects(pair).partition_by("parameter")
        for k, row in enumerate(own.iter_rows(named=True))
    ]
    if rows:
        yield from (Grid.of(rows), Note(recovery.SUBJECTS_KEY, "aside"))
    yield from recovery.ran_off(pair)


def _enough_power(pair: View) -> Iterator[str]:
    for own in pair["coverage"].partition_by(QUANTITY):
        rows = [
            row for row in own.iter_rows(named=True) if row["truth"] and row["n_intervals"] >= recovery.MIN_REPLICATES
        ]
        if rows and rows[0]["kind"] == "fixed" and recovery.is_effect(rows[0]):
            yield f"Power for {quantity(rows[0])} {_claim(rows, pair.swept)}."


def _claim(rows: Sequence[Row], swept: list[str]) -> str:
    """No stronger than the intervals of the power allow."""

    def smallest(rows: list[Row]) -> str:
        """The designs that are not simply larger than another."""
        sizes = [[abs(row[name]) for name in swept] for row in rows]
        least = (
            row for row, a in zip(rows, sizes, strict=True) if not any(b != a and all(map(le, b, a)) for b in sizes)
        )
        return " or ".join(
            f"({part_name({name: row[name] for name in swept})}: {recovery.power(row)})" for row in least
        )

    sure = smallest([row for row in rows if row["power_lower"] >= ENOUGH_POWER])
    unsure = smallest([row for row in rows if row["power_lower"] < ENOUGH_POWER <= row["power_upper"]])
    if sure:
        return f"reaches {ENOUGH_POWER:.0%} with {sure}" + (unsure and f", and may with {unsure}")
    if unsure:
        return f"may reach {ENOUGH_POWER:.0%} with {unsure}, but it takes more replicates to tell"
    return f"reaches {ENOUGH_POWER:.0%} in no design"
