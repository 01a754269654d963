"""Check a table against what one model needs, and code it."""

from dataclasses import replace
from functools import reduce
from math import prod
from operator import or_
from typing import Any

import polars as pl

from rlpipe.config import Columns, Data
from rlpipe.data.cells import blanks
from rlpipe.data.coding.behaviour import behind_payoffs, find_behaviour
from rlpipe.data.coding.kinds import code_kinds, is_forced
from rlpipe.data.coding.objects import code_objects
from rlpipe.data.coding.order import arrange
from rlpipe.data.coding.payoffs import code_forgone, code_payoffs, why_no_schedule
from rlpipe.data.coding.responses import code_choices, code_measure, unanswered
from rlpipe.data.coding.roles import Role, assign, kinds_among, layout_of
from rlpipe.data.messages import Problems, places
from rlpipe.data.needs import Cues, Needs
from rlpipe.data.table import Table
from rlpipe.data.trials import Displays, Kinds, Trials
from rlpipe.errors import InputError


def bind(table: Table, data: Data, own: Columns, needs: Needs, model: str) -> Trials:
    """`own` holds the model's own roles; `model` is its name, for error keys."""
    frame, roles, session = assign(table.frame, data, own, needs, model)
    problems, kinds = Problems(), kinds_among(roles, needs)
    with problems.noted():
        keys, order = arrange(frame, roles, session, data.session_order)
    displays = None
    if needs.cues:
        problems.raise_any()
        coded, labels, displays = _code_objects(frame, data, roles, kinds, needs.cues, model)
    else:
        coded, labels = _code(frame, data, roles, kinds, needs, problems)
    problems.raise_any()
    if not coded["scored"].any():
        raise InputError(
            f"no trial is scored: {coded['missed'].sum():,} of {frame.height:,} are missed and the rest "
            "skipped or forced. Check the response columns, `missing`, `skip` and `forced`.",
            ("data",),
        )
    if needs.outcomes and not (coded["played"] & coded["with_feedback"]).any():
        raise InputError("no trial has feedback. Name a column that is true where it was shown.", kinds["feedback"].key)
    sometimes_blank = tuple(name for name in needs.asides if (coded[name].is_null() & coded["played"]).any())
    for name in sometimes_blank:
        if not (coded[name].is_not_null() & coded["scored"]).any():
            raise InputError(
                f"column '{roles[name].name}' is blank on every scored trial. Name another.", roles[name].key
            )
        coded = coded.with_columns(coded[name].is_not_null().alias(f"with_{name}"))
    no_schedule = why_no_schedule(frame, coded, {name: roles[name] for name in needs.outcomes})
    no_likelihood = None
    if needs.cues and coded["hidden"].any():
        no_likelihood = f"{places(frame, coded['hidden'])}: several of the cues shown have the response that was made"
    if order is not None:
        frame, coded = frame[order], coded[order]
    if "trial" in roles and frame[roles["trial"].name].dtype == pl.String:
        frame = frame.with_columns(keys["trial"].alias(roles["trial"].name))  # so a formula sees numbers
    if needs.cues and "block" in roles:
        coded = coded.with_columns(_block=frame[roles["block"].name].rle_id())
    columns = {name: role.names if len(role.names) > 1 else role.name for name, role in roles.items()}
    behaviour, raw = find_behaviour(frame.columns, data, roles, needs)
    if no_schedule and "_row" in frame:  # even a column for one option then shows what was chosen
        behaviour |= {column for name in needs.outcomes for column in roles[name].names}
    trials = Trials(
        frame,
        keys.hstack(coded),
        columns,
        labels,
        no_schedule=no_schedule,
        no_likelihood=no_likelihood,
        behaviour=behaviour,
        raw_behaviour=raw,
        displays=displays,
        kinds=Kinds("forced" in kinds, "feedback" in kinds, "with_forgone" in coded, sometimes_blank),
    )
    stale = set(filter(trials.is_behaviour, behind_payoffs(frame.columns, data, roles, needs)))
    return replace(trials, behaviour=behaviour | stale, raw_behaviour=raw | stale)


def _code(
    frame: pl.DataFrame, data: Data, roles: dict[str, Role], kinds: dict[str, Role], needs: Needs, problems: Problems
) -> tuple[pl.DataFrame, dict[str, list[Any]]]:
    """Flags, responses and payoffs in file order. A response that cannot be read displays as missed, so that
    the other checks still run."""
    choices, labels = {}, {}
    for name, n_options in needs.responses.items():
        given = data.labels_of(name) or layout_of(data, needs).labels.get(name)
        if n_options is None and not given and needs.paid_by == (name,):
            n_options = next((n for role in needs.outcomes if (n := len(roles[role].names)) > 1), None)
        choices[name] = blanks(frame.height, pl.Int64, name)
        with problems.noted():
            choices[name], labels[name] = code_choices(frame, name, roles[name], n_options, given, data.missing)
    absent = {name: unanswered(frame[roles[name].name], data.missing) for name in needs.measures}
    lacking = [codes.is_null() for name, codes in choices.items() if name not in needs.asides]
    missed = reduce(or_, [*lacking, *(rows & ~is_forced(frame, kinds) for rows in absent.values())])
    flags = code_kinds(frame, {}, None, missed)
    with problems.noted():
        flags = code_kinds(frame, kinds, data.skip, missed)
    columns = [*flags, *choices.values()]
    for name in needs.measures:
        with problems.noted():
            columns.append(code_measure(frame, name, roles[name], absent[name], flags["scored"]))
    if needs.outcomes and labels.keys() >= set(needs.paid_by):
        option = pl.zeros(frame.height, pl.Int64, eager=True)
        for name in needs.paid_by:
            option = option * len(labels[name]) + choices[name]
        option = option.set(missed, None) if missed.any() else option
        n_paid = prod(len(labels[name]) for name in needs.paid_by)
        for name in needs.outcomes:
            with problems.noted():
                payoffs = code_payoffs(frame, name, roles[name], option, n_paid, flags)
                if name == "reward" and "forgone" in kinds:
                    payoffs = code_forgone(frame, kinds["forgone"], payoffs, option, n_paid, flags)
                columns += payoffs
    return pl.DataFrame(columns), labels


def _code_objects(
    frame: pl.DataFrame, data: Data, roles: dict[str, Role], kinds: dict[str, Role], cues: Cues, model: str
) -> tuple[pl.DataFrame, dict[str, list[Any]], Displays]:
    """The same for displays of objects, where it is the chosen cue's slot that pays."""
    objects = code_objects(frame, roles, cues, data.labels_of("choice"), data.missing, ("models", model, "options"))
    missed = objects.choice.is_null()
    flags = code_kinds(frame, kinds, data.skip, missed)
    coded, displays = objects.code(frame, roles["choice"], flags["played"])
    if (unclear := coded["hidden"] & ~flags["scored"]).any():
        raise InputError(
            f"{places(frame, unclear)}: several of the cues shown have the response that was forced, so it is not "
            "known which was learned about. Leave these trials out with `data.skip`.",
            kinds["forced"].key,
        )
    slot = coded["slot"].set(missed, None)
    received, *payoffs = code_payoffs(frame, "reward", roles["reward"], slot, len(objects.empty), flags)
    if payoffs:
        received = received.set(coded["hidden"], None)
    payoffs = [payoff.set(empty, 0.0) for payoff, empty in zip(payoffs, objects.empty, strict=False)]
    payoffs = [received, *payoffs]
    if "forgone" in kinds:
        payoffs = code_forgone(frame, kinds["forgone"], payoffs, slot, len(objects.empty), flags)
    return coded.with_columns(objects.choice, *payoffs, *flags), objects.labels, displays
