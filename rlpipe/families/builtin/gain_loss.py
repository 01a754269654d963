"""Bandits whose arms can pay and punish at once, with a value for each."""

from dataclasses import replace

import torch
from torch import Tensor

from rlpipe.data import Trials
from rlpipe.families import sources
from rlpipe.families.base import Family, Options, State, Values, family
from rlpipe.families.checks import miscoded, received, usual_size
from rlpipe.families.parameters import positive, rate, real
from rlpipe.families.parts import LAPSE, SAME_IN_HBAYESDM, hbayesdm
from rlpipe.families.rules import Lapsing, Rule, Softmax
from rlpipe.families.trial import Trial

RATES = {"Arew": rate("learning rate for gains", 0.35), "Apun": rate("learning rate for losses", 0.25)}
SENSITIVITIES = {
    "R": positive("sensitivity to gains", 9, payoff_power=-1),
    "P": positive("sensitivity to losses", 6, payoff_power=-1),
}
INITIAL = {"q0": real("initial value of the gains, after the sensitivity", 0.5, default=0)}
LARGEST_UNSCALED = 20


def _check(trials: Trials, options: Options) -> None:
    gains, losses = received(trials, "gain"), received(trials, "loss")
    need = "needs gains and losses in separate columns, and some of each"
    remedy = "For one net outcome, use banditNarm_delta."
    if (gains < 0).any() or (gains == 0).all():
        raise miscoded(trials, "gain", need, remedy)
    if (losses == 0).all():
        raise miscoded(trials, "loss", need, remedy)


def _check_unscaled(trials: Trials, options: Options) -> None:
    _check(trials, options)
    if usual_size(received(trials, "gain")) > LARGEST_UNSCALED:
        remedy = "Divide gains and losses in `data.derive`, or use banditNarm_lapse."
        raise miscoded(trials, "gain", "has no sensitivity or temperature to absorb their size", remedy)


SHARED = {
    "state": lambda p: {"qr": [p.q0] * p.n_options, "qp": [0] * p.n_options},
    "outcomes": ("gain", "loss"),
    "layouts": hbayesdm(gain="gain", loss="loss"),
    "task": "banditNarm",
    "citation": f"{sources.SEYMOUR}; {sources.AYLWARD}",
    "elsewhere": SAME_IN_HBAYESDM,
}


def _play(
    s: State,
    trial: Trial,
    rule: Rule,
    rates: tuple[Tensor, Tensor],
    sensitivities: tuple[Tensor | float, Tensor | float],
    forgetting: Tensor | None = None,
) -> None:
    chosen = trial.choose(rule)
    targets = sensitivities[0] * trial.reward("gain"), -sensitivities[1] * trial.reward("loss").abs()
    trial.record(pe_gain=targets[0] - s.qr @ chosen, pe_loss=targets[1] - s.qp @ chosen)

    def learned(values: Tensor, step_size: Tensor, target: Tensor) -> Tensor:
        lost = step_size if forgetting is None else torch.where(chosen > 0, step_size, forgetting)
        return (1 - lost) * values + step_size * target * chosen

    s.qr, s.qp = map(learned, (s.qr, s.qp), rates, targets)


@family(parameters=RATES | SENSITIVITIES | INITIAL, check=_check, **SHARED)
def banditNarm_4par(s: State, p: Values, trial: Trial) -> None:
    """Separate learning rates and sensitivities for gains and losses.

    Qr starts at q0 and Qp at 0.  P(c) = softmax(Qr + Qp)[c].
    Qr[c] += Arew (R gain - Qr[c]).  Qp[c] += Apun (-P |loss| - Qp[c]).
    For every other arm, Qr *= 1 - Arew and Qp *= 1 - Apun.
    """
    _play(s, trial, Softmax(s.qr + s.qp), (p.Arew, p.Apun), (p.R, p.P))


@family(parameters=RATES | SENSITIVITIES | {"xi": LAPSE} | INITIAL, check=_check, **SHARED)
def banditNarm_lapse(s: State, p: Values, trial: Trial) -> None:
    """banditNarm_4par with lapses.

    P(c) = (1 - xi) softmax(Qr + Qp)[c] + xi / n, for n arms.  Learning is as in banditNarm_4par.
    """
    _play(s, trial, Lapsing(s.qr + s.qp, p.xi), (p.Arew, p.Apun), (p.R, p.P))


@family(
    parameters=RATES
    | {"xi": replace(LAPSE, default=0, why_fixed="with payoffs of size 1, lapses look like the softmax's own noise")}
    | INITIAL,
    check=_check_unscaled,
    **SHARED,
)
def banditNarm_2par_lapse(s: State, p: Values, trial: Trial) -> None:
    """banditNarm_lapse without sensitivities.

    As banditNarm_lapse, with R = P = 1.
    """
    _play(s, trial, Lapsing(s.qr + s.qp, p.xi), (p.Arew, p.Apun), (1, 1))


@family(parameters={"A": rate("learning rate", 0.3)} | SENSITIVITIES | {"xi": LAPSE} | INITIAL, check=_check, **SHARED)
def banditNarm_singleA_lapse(s: State, p: Values, trial: Trial) -> None:
    """banditNarm_lapse with one learning rate.

    As banditNarm_lapse, with Arew = Apun = A.
    """
    _play(s, trial, Lapsing(s.qr + s.qp, p.xi), (p.A, p.A), (p.R, p.P))


@family(
    parameters=RATES | SENSITIVITIES | {"xi": LAPSE, "d": rate("forgetting of the arms not chosen", 0.2)} | INITIAL,
    check=_check,
    **SHARED,
)
def banditNarm_lapse_decay(s: State, p: Values, trial: Trial) -> None:
    """banditNarm_lapse with a rate of its own for forgetting.

    As banditNarm_lapse, but for every arm not chosen, Qr *= 1 - d and Qp *= 1 - d.
    """
    _play(s, trial, Lapsing(s.qr + s.qp, p.xi), (p.Arew, p.Apun), (p.R, p.P), p.d)


def _on_four_arms(general: Family) -> Family:
    alias = general.name.replace("Narm", "4arm"), f"{general.name} on exactly four arms."
    return replace(general, alias=alias, responses={"choice": 4})


bandit4arm_4par = _on_four_arms(banditNarm_4par)
bandit4arm_lapse = _on_four_arms(banditNarm_lapse)
bandit4arm_2par_lapse = _on_four_arms(banditNarm_2par_lapse)
bandit4arm_singleA_lapse = _on_four_arms(banditNarm_singleA_lapse)
bandit4arm_lapse_decay = _on_four_arms(banditNarm_lapse_decay)
