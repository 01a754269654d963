"""Design planning: power, precision and recovery at each point of a sweep."""

from collections.abc import Iterator

from rlpipe.errors import listing
from rlpipe.reporting import recovery
from rlpipe.reporting.blocks import Block, Facts, Grid, Note, Verdict
from rlpipe.reporting.view import View
from rlpipe.reporting.wording import Row, percent, quantity, sentences
from rlpipe.results import part_name
from rlpipe.studies.coverage import QUANTITY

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
        return {TITLES[name]: f"{row[name]:g}" for name in pair.swept}

    rows = [
        {"Quantity": "" if k else quantity(row)}
        | point(row)
        | recovery.in_units(row, "Truth", "Bias", "RMSE", "Width")
        | {"Coverage, %": percent(row["coverage"]), "Power": recovery.power(row), "Failed": f"{row['n_failed']:,}"}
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
            enough = [{name: row[name] for name in pair.swept} for row in rows if row["power"] >= ENOUGH_POWER]
            # Of those, the designs that are not simply larger than another.
            least = [a for a in enough if not any(b != a and all(abs(b[k]) <= abs(a[k]) for k in a) for b in enough)]
            where = " or ".join(f"with ({part_name(point)})" for point in least or enough) or "in no design"
            yield f"Power for {quantity(rows[0])} reaches {ENOUGH_POWER:.0%} {where}."
