"""What was understood of the data and the models, from the record of a run."""

from collections.abc import Iterator

from rlpipe.config.fields import listed
from rlpipe.errors import listing
from rlpipe.reporting import priors
from rlpipe.reporting.render.blocks import Block, Facts, Grid, Heading, Note, Verdict
from rlpipe.wording import Row, column_roles, count, sentence, settings


def overview(record: Row, with_skipped: bool) -> Iterator[Block]:
    yield Heading("Simulated data" if record["simulated"] else "Data")
    yield from data_summary(record)
    for name, about in record["models"].items():
        yield Heading(f"Model {name}")
        yield from model_summary(about)
    if with_skipped and record["skipped"]:
        yield Heading("Skipped")
        yield from _skipped(record)


def data_summary(record: Row) -> list[Block]:
    """A model may read the data in its own way. Those that agree share one summary."""
    readers: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for name, about in record["models"].items():
        readers.setdefault(tuple(_data_facts(about).items()), []).append(name)
    source = {"Source": data_source(record)}
    if len(readers) == 1:
        facts = [source | dict(*readers)]
    else:
        facts = [source, *({"As read by": listing(names)} | dict(items) for items, names in readers.items())]
    return [*map(Facts, facts), *(Note(note, "caution") for note in record["notes"])]


def data_source(record: Row) -> str:
    config = record["config"]
    if record["simulated"]:
        return f"simulated by model {next(iter(record['models']))} on the {config['task']['name']} task"
    paths = config["data"]["path"]
    # A report gets passed on, so it names the files but not the folders around them.
    return listing([path.replace("\\", "/").split("/")[-1] for path in listed(paths)])


def _data_facts(about: Row) -> dict[str, str]:
    unscored, forced = about["n_subjects_unscored"], about.get("n_forced", 0)
    skipped = about["n_trials"] - about["n_scored"] - about["n_missed"] - forced
    trials = f"{about['n_trials']:,} in {count(about['n_sessions'], 'session')}; {about['n_scored']:,} scored"
    missed = sorted(about["missed_by_subject"].items(), key=lambda item: -item[1])
    who = listing([f"{subject} ({n:,})" for subject, n in missed])
    idle = f": {listing(about['unscored_subjects'])}" if about.get("unscored_subjects") else ""
    facts = {
        "Subjects": f"{about['n_subjects']:,}" + (f", and {unscored:,} with no scored trial{idle}" if unscored else ""),
        "Trials": trials + (f", {forced:,} forced" if forced else "") + (f", {skipped:,} skipped" if skipped else ""),
        "Missed": f"{about['n_missed']:,}, by {count(len(missed), 'subject')}: {who}" if missed else "none",
        "Columns": column_roles(about["columns"]),
    }
    if "n_without_feedback" in about:
        held = f", which leave {listing(about['held_without_feedback'])} unchanged" * bool(
            about["held_without_feedback"]
        )
        facts["No feedback"] = count(about["n_without_feedback"], "trial") + held
    if "n_forgone" in about:
        ignored = "" if about["reads_forgone"] else ", but this model does not learn from them"
        facts["Forgone outcomes"] = f"shown on {count(about['n_forgone'], 'trial')}{ignored}"
    if "n_blank" in about:
        facts["Left blank"] = listing([f"{role} on {count(n, 'trial')}" for role, n in about["n_blank"].items()])
    for role, labels in about["labels"].items():
        facts[sentence(role)] = listing([f"'{label}' is option {k}" for k, label in enumerate(labels, 1)])
    for role, (lowest, highest) in about["payoffs"].items():
        facts[sentence(role)] = f"from {lowest:g} to {highest:g}"
        if columns := about.get("paid_from", {}).get(role):
            facts[sentence(role)] += "; " + listing([f"'{label}' gets {name}" for label, name in columns.items()])
    return facts


def _covariate(about: Row) -> str:
    if "range" in about:
        return "a number, from {:g} to {:g}".format(*about["range"])
    levels = ", ".join(about["levels"]) + (", ..." if about["n_levels"] > len(about["levels"]) else "")
    return f"a factor with {count(about['n_levels'], 'level')}: {levels}"


def model_summary(about: Row) -> list[Block]:
    facts = {"Family": about["family"]} | ({"Options": settings(about["options"])} if about["options"] else {})
    rows = [(name, form["meaning"], form.get("link", ""), formula(form)) for name, form in about["parameters"].items()]
    defaults = [
        Note(f"{name} is {formula(form)} by default: {form['why_fixed']}. To estimate it, give it a formula.", "aside")
        for name, form in about["parameters"].items()
        if "why_fixed" in form
    ]
    facts |= {f"Covariate {name}": _covariate(own) for name, own in about.get("covariates", {}).items()}
    facts["Estimator"] = about["fit"]["method"]
    table = Grid(("Parameter", "Meaning", "Link", "Formula"), rows, n_labels=4)
    return [Facts(facts), table, *defaults, *priors.summary(about)]


def formula(form: Row) -> str:
    if "formula" in form:
        return form["formula"]
    return f"tied to {form['tied_to']}" if "tied_to" in form else f"fixed at {form['fixed_at']:.10g}"


def _skipped(record: Row) -> Iterator[Note]:
    stages: dict[str, list[str]] = {}
    for stage, reason in record["skipped"].items():
        stages.setdefault(reason, []).append(stage)
    for reason, names in stages.items():
        yield Note(f"{listing(names)}: {reason}", "caution")


def why_absent(record: Row, stage: str) -> Verdict:
    """For a question that `stage` would have answered."""
    if reason := record["skipped"].get(stage):
        return Verdict("Skipped", sentence(reason), "aside")
    if stage == "recovery" and record.get("not_recovered"):
        return Verdict("Skipped", "No fit gave true values to simulate from.", "aside")
    return Verdict("Not run", f"The {stage} stage was not part of this run.", "aside")
