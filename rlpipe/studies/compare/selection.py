"""Random-effects model selection (Stephan et al. 2009), and protected exceedance (Rigoux et al. 2014)."""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, expit, gammainc, gammaincinv, gammaln, logsumexp, ndtr, softmax, xlogy

from rlpipe.model.predictors import Array

MAX_ITERATIONS = 100_000
TIE = 1e-6  # criteria this close differ only by the tolerance of their fits


class Selection(NamedTuple):
    counts: Array
    """[model]: of the Dirichlet posterior of the models' frequencies. The prior's are all 1."""
    attributions: Array
    """[subject, model]: the probability that the subject follows the model."""
    exceedance: Array
    """[model]: the probability that it is the most frequent."""
    risk: float
    """The omnibus risk: the probability that all are equally frequent."""

    @property
    def protected(self) -> Array:
        return (1 - self.risk) * self.exceedance + self.risk / len(self.counts)


def select_models(log_evidence: Array) -> Selection:
    """From each subject's log evidence for each model [subject, model], by variational Bayes."""
    n_models = log_evidence.shape[1]
    counts = np.ones(n_models)
    for _ in range(MAX_ITERATIONS):
        attributions = softmax(log_evidence + digamma(counts), 1)
        before, counts = counts, 1 + attributions.sum(0)
        if np.abs(counts - before).max() < 1e-9:
            break
    mixed = (attributions * log_evidence - xlogy(attributions, attributions)).sum()
    mixed += gammaln(counts).sum() - gammaln(counts.sum()) + gammaln(n_models)
    equal = (logsumexp(log_evidence, 1) - np.log(n_models)).sum()
    return Selection(counts, attributions, _exceedance(counts), float(expit(equal - mixed)))


def _exceedance(counts: Array) -> Array:
    """A Dirichlet is a set of scaled gamma variables, so this is one integral for each, over its normal scores."""
    scores = np.linspace(-8, 8, 321)
    values, weights = gammaincinv(counts[:, None], ndtr(scores)), np.exp(-(scores**2) / 2)
    chances = np.array([gammainc(np.delete(counts, k)[:, None], own).prod(0) @ weights for k, own in enumerate(values)])
    return np.asarray(chances / chances.sum())
