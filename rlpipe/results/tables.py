"""Every result table and column. The reserved names and the reference in docs/results.md follow from these."""

from typing import NamedTuple


class Table(NamedTuple):
    stage: str
    row: str
    """What there is one row for."""
    columns: dict[str, str]
    """The meaning of each column, or of several that are named together."""
    by_part: bool = False
    """Whether the columns of `fit.by` stand beside these."""

    @property
    def names(self) -> list[str]:
        return " ".join(self.columns).split()


ROW_KEYS = ("_file", "_row")
"""The columns that say where in the data a trial stood."""

_QUANTITY = {"parameter term kind": "Which [quantity](#conventions) it is"}
_NATURAL = {"estimate lower upper": "The value and its interval, on the natural scale"}
_WITHIN = {"within": "The levels of the factors that it interacts with, if any"}
_TOTALS = {
    "loglik aic bic": "The log-likelihood and the criteria made from it",
    "held_out": "Minus twice the log-likelihood of held-out subjects, with `criterion: held_out`",
    "converged": "Whether none of the fits behind these [failed](estimation.md#statuses)",
}
_BEHAVIOUR = {
    "statistic level": "Which [summary](replay.md#summaries) it is",
    "split trial block": "The group of `simulate.by`, and the bin of trials or blocks; null where it pools them all",
    "observed n_obs": "Its value in the data, and the number of trials behind that",
    "mean lower upper n_sim": "Its mean and middle 95% over the simulations that define it, and their number",
}

DECLARED = {
    "fits": Table("fit", "model, or for each subject where subjects are fitted alone", {
        "subject": "Null unless subjects are fitted alone",
        "loglik": "The log-likelihood at the estimates, marginal if there are subject effects",
        "n_obs n_par": "The numbers of scored trials and of estimates",
        "aic bic": "Information criteria. BIC counts scored trials",
        "status detail": "How the fit [ended](estimation.md#statuses), and anything that it has to say about that",
        "seconds": "Estimation alone, without loading or compiling. Subjects of one batch share it equally",
        "engine": "`fused` or `eager`",
        "integration nodes": "With `hierarchical`: the rule of integration, and its mean number of points a subject",
        "loglik_error estimate_error": "Its error in the log-likelihood, and in the estimates as standard errors",
        "min_ess": "The smallest effective sample size: of a subject's importance draws, or with `bayes` in the bulk",
        "max_rhat min_ess_tail": "With `bayes`: the largest R-hat, and the smallest effective sample size in the tails",
        "chains draws warmup divergent": "With `bayes`: the run's size, and the share of moves that diverged",
        "log_posterior": "With `map`: the log-likelihood plus the log prior",
        "at_bound flat": "For a subject fitted alone: the parameters on a bound, and those left undetermined",
        "accuracy pseudo_r2": "For a subject fitted alone: [indices of fit](estimators.md#reading-the-results)",
        "n_sim unlike_simulations": "With `abc` and `rnn`: the simulations, and whether none was like the subject",
    }, by_part=True),
    "estimates": Table("fit", "population quantity", _QUANTITY | {
        "estimate se lower upper": "The estimate, its standard error and its interval, on the link scale",
        "natural natural_lower natural_upper": "For an intercept, the same on the natural scale",
    }, by_part=True),
    "subjects": Table("fit", "subject and estimated parameter", {
        "subject parameter": "Whose value it is. One that changes from trial to trial is averaged on the link scale",
    } | _NATURAL, by_part=True),
    "coefficients": Table("fit", "subject and coefficient", {
        "subject parameter term": "`Intercept` includes every term that is constant within the subject",
        "estimate": "The coefficient, on the link scale",
    }, by_part=True),
    "posteriors": Table("fit", "draw of a subject's effects within a fitted population, at which replay plays", {
        "subject parameter term": "As in `coefficients`",
        "draw value": "Which of the subject's 64 draws it is, and its value on the link scale",
    }, by_part=True),
    "clustering": Table("fit", "fixed term, with `hierarchical` and its default intervals", {
        "parameter term": "As in `estimates`",
        "inflation degrees": "The [clustered standard error](estimation.md#intervals) over the plain one, and its "
        "degrees of freedom",
    }, by_part=True),
    "trace": Table("fit", "trial, with the state before it and the family's other values as further columns", {
        "subject session trial": "Which trial it is",
        "p loglik": "The response's probability and log-likelihood at the subject's estimates. An unscored trial has "
        "no `p`. With subject effects, `loglik` does not sum to the fit's",
        " ".join(ROW_KEYS): "Where the trial stood in the data",
    }, by_part=True),
    "cells": Table("fit", "subject and cell of a formula, where subjects are fitted alone", {
        "subject parameter cell": "Whose value it is, and at which levels of the factors",
        **_NATURAL,
        "at_bound": "Whether it lies on a bound",
    }, by_part=True),
    "draws": Table("fit", "posterior draw, with `bayes`, `abc` and `rnn`", _QUANTITY | {
        "subject": "Null for a population quantity",
        "chain draw value": "Which draw it is, and its value. Only `bayes` has `chain` and `term`",
    }, by_part=True),
    "priors": Table("fit", "prior, with `bayes`, `abc` and `rnn`", _QUANTITY | {
        "prior scale default": "The density, its scale, and whether the estimator supplied it",
        "centred": "With `bayes`: whether it holds at the covariates' means",
        "coverage correlation": "With `abc` and `rnn`: how well fresh simulations were recovered",
    }, by_part=True),
    "levels": Table("fit", "parameter and factor level, with `hierarchical` and `bayes`", {
        "parameter factor level": "Where the median subject's value is taken",
    } | _NATURAL, by_part=True),
    "contrasts": Table("fit", "pair of levels, with `hierarchical` and `bayes`", {
        "parameter factor contrast": "Which level is subtracted from which",
        **_WITHIN,
        "estimate se lower upper p": "The difference on the link scale, and its test with no correction",
        "natural natural_lower natural_upper": "The difference on the natural scale",
    }, by_part=True),
    "curves": Table("fit", "value of a covariate, with `hierarchical` and `bayes`", {
        "parameter variable value": "Where the median subject's value is taken",
    } | _WITHIN | _NATURAL, by_part=True),
    "reliability": Table("fit", "parameter that varies by subject, with `hierarchical` and `bayes`", {
        "parameter reliability": "The share of the true variance that the subjects' estimates capture",
    }, by_part=True),
    "chance": Table("fit", "subject, with `hierarchical` and `bayes`", {
        "subject loglik chance": "The subject's log-likelihood, and that of guessing",
        "at_chance": "Whether the first is less than 1.92 above the second",
    }, by_part=True),
    "one_step": Table("fit", "summary of behaviour, where the data cannot be replayed", _BEHAVIOUR),
    "comparison": Table("fit", "model compared", _TOTALS | {
        "n_par n_obs": "The numbers of estimates and of scored trials",
        "criterion difference se": "The criterion used, how far it lies above the lowest, and that gap's error",
        "n_best count frequency exceedance protected_exceedance omnibus_risk":
            "[Random-effects selection](comparison.md#random-effects-selection)",
    }),
    "evidence": Table("fit", "model compared and subject", {
        "subject": "Whose share of the totals this is",
        **_TOTALS,
        "best probability": "Whether the model has the subject's lowest criterion, and the chance that they follow it",
    }),
    "ratio_tests": Table("fit", "pair of nested fits", {
        "smaller larger subject": "The two models, and with `mle` the subject",
        "statistic df p reference": "The [likelihood-ratio test](comparison.md#likelihood-ratio-tests)",
    }),
    "simulations": Table("simulate", "simulated trial, with the data's columns", {
        "sim": "The simulation's number. It replaces responses and payoffs only: columns from which those were derived "
        "are dropped, others keep their observed values, and missed trials stay missed",
    }),
    "replay": Table("simulate", "summary of behaviour", _BEHAVIOUR),
    "recovery": Table("recovery", "replicate and quantity", _QUANTITY | {
        "rep subject": "The replicate, and for `kind` `subject` the subject",
        "truth estimate lower upper": "The value that generated, and what the fit made of it",
        "status": "That of the fit, or `ran_off` for an enormous estimate",
    }),
    "refits": Table("recovery", "fit to a replicate, or to one of its subjects", {
        "rep subject": "Which fit it is",
        "loglik aic bic status detail": "As in `fits`. A fit that raised an exception has the status `error`",
    }),
    "statuses": Table("recovery", "way in which those fits ended", {
        "status n_fits": "How many fits ended so",
        "rep detail": "The first replicate that did, and what was said of it",
        "subjects": "The number of subjects in a replicate",
        "rival": "Whether the model was fitted only to see which model wins",
    }),
    "coverage": Table("recovery", "population quantity", _QUANTITY | {
        "truth mean": "The value that generated, and the mean estimate over the replicates that converged",
        "bias mcse rmse rmse_mcse": "The bias and the root mean square error, each with its Monte Carlo error",
        "coverage wilson_lower wilson_upper": "How often the interval held the truth, with a Wilson interval",
        "power power_lower power_upper": "How often it left out zero, with a Wilson interval",
        "width": "Its mean width",
        "n_rep n_failed n_intervals": "The replicates, those that did not converge, and those that gave an interval",
    }),
    "subject_recovery": Table("recovery", "parameter", {
        "parameter correlation correlation_mcse": "Pearson's correlation of subjects' truths and estimates, with its "
        "Monte Carlo error",
        "bias rmse coverage": "As in `coverage`, but over subjects and on the natural scale",
        "n_simulated n_failed": "The simulated subjects, and those left out",
    }),
    "tradeoffs": Table("recovery", "pair of estimates", {
        "kind first second": "Two `fixed` terms, or two parameters of a `subject`",
        "correlation n": "Spearman's correlation of their errors, and the number of pairs behind it",
    }),
    "confusion": Table("recovery", "pair of models", {
        "generating fitted criterion": "The two models, and what decided the winner",
        "share wilson_lower wilson_upper": "The share of data sets that `fitted` won, with a Wilson interval",
        "inversion": "When `fitted` wins, the chance that `generating` generated",
        "n_judged n_failed": "The data sets that had a winner, and those that a failed fit left open",
    }),
    "gate": Table("recovery", "[check](ci.md)", _QUANTITY | {
        "statistic against limit observed": "What was held against which limit, and its value",
        "p p_adjusted passed": "The test, its p after Holm's correction, and the outcome",
    }),
    "recovery_replay": Table("recovery", "summary of behaviour in the first replicate", _BEHAVIOUR),
}  # fmt: skip

TABLES = {
    stage: tuple(name for name, table in DECLARED.items() if table.stage == stage)
    for stage in ("fit", "simulate", "recovery")
}
"""The tables that each stage can make."""

RESULT_COLUMNS = {name for table in DECLARED.values() if table.by_part for name in table.names} - {"session"}
"""The names that `fit.by` cannot take. A split by session only repeats the trace's own column."""
RESULT_COLUMNS |= {"model", "converged", "held_out"}  # `evidence` has the last two while it is still by part
