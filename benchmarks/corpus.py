"""Default fits of real data on one core, against the best log-likelihoods known and the times of release 0.1.0.

    python benchmarks/corpus.py CORPUS [SET/MODEL ...] [--check] [--scale 1.0] [--tmb]

CORPUS is a folder of configs with a `reference.csv`. `--check` integrates again by brute force at the estimates, where
the effects are independent. `--scale` is this machine's time for release 0.1.0 over the time recorded for it. `--tmb`
times the `correlated` fits beside TMB.
"""

import argparse
import tempfile
from pathlib import Path
from time import process_time

import numpy as np
import polars as pl
import torch
import yaml
from brute_force import marginal_loglik
from common import show
from hierarchical import tmb

import rlpipe
from rlpipe.config import load_config
from rlpipe.engine import Backend
from rlpipe.model import Likelihood
from rlpipe.pipeline.study import Study


def fit(config, name, **settings):
    """The results, and the CPU time of the whole call, with reading and compiling."""
    began = process_time()
    study = yaml.safe_load(config.read_text())
    study["data"]["path"] = str(config.parent / study["data"]["path"])
    results = rlpipe.fit(study | {"models": {name: study["models"][name]}, "fit": settings}, threads=1, save=False)
    return results, process_time() - began


def brute_force(model, estimates):
    likelihood, (mean, sd) = Likelihood(model), estimates["estimate"].to_numpy().reshape(2, -1)

    def of(subject):
        def loglik(points):
            values = likelihood.values(torch.tensor([subject]), torch.from_numpy(points).T[None])
            return values[0].nan_to_num(-1e300, -1e300, -1e300).numpy()

        return marginal_loglik(loglik, mean, sd, subject)

    logliks, errors = np.array([of(subject) for subject in range(len(model.subjects))]).T
    return logliks.sum(), np.linalg.norm(errors)


def beside_tmb(config, model):
    """TMB reads plain trials, so each sequence becomes a session and each payoff the one received."""
    coded, rows = model.trials.coded, model.layout.rows
    reward = coded["reward"].gather(rows)
    columns = {
        "id": coded["unit"].gather(rows),
        "session": model.layout.sequences,
        "choice": coded["choice"].gather(rows) + 1,
    }
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame(columns | {"pay1": reward, "pay2": reward}).write_csv(path := Path(folder) / "trials.csv")
        peer = tmb(path, 2)
    wald, default = (
        min(fit(config, "correlated", intervals=way)[0].fits["seconds"].item() for _ in range(3))
        for way in ("wald", "auto")
    )
    return f"{peer:.2f}", f"{wald:.3f}", f"{default:.3f}", f"{peer / wald:.0f}x", f"{peer / default:.0f}x"


def main(corpus, names, check, scale, with_tmb):
    rows, peers, now, then = [], [], 0, 0
    for known in pl.read_csv(corpus / "reference.csv").iter_rows(named=True):
        if (name := f"{known['set']}/{known['model']}") not in (names or [name]):
            continue
        config = corpus / f"{known['set']}.yaml"
        results, seconds = fit(config, known["model"])
        loglik, error, status = results.fits["loglik", "loglik_error", "status"].row(0)
        gap, model, checked = loglik - known["best"], Study(load_config(config), Backend()).models[known["model"]], ""
        reached = not results.failures and -known["tolerance"] < gap < (
            known["tolerance"] if known["kind"] == "both_sides" else np.inf
        )
        if check and "cor" not in results.estimates["kind"]:
            exact, own_error = brute_force(model, results.estimates)
            checked = f"{loglik - exact:+.2f} ({own_error:.2f}), {abs(loglik - exact) / error:.1f} stated errors"
        if with_tmb and known["model"] == "correlated":
            peers.append((known["set"], *beside_tmb(config, model)))
        now, then = now + seconds, then + scale * known["cpu_s_then"]
        rows.append(
            (
                name,
                status,
                f"{loglik:.2f}",
                f"{error:.2f}",
                f"{gap:+.2f}",
                "yes" if reached else "NO",
                f"{seconds:.1f}",
                checked,
            )
        )
        print(*rows[-1], flush=True)
    show(
        [
            "Fit",
            "Status",
            "Log-likelihood",
            "Error",
            "Over the best known",
            "Reached",
            "CPU (s)",
            "Over brute force (its error)",
        ],
        rows,
    )
    print(f"In all {now:.0f} s of CPU, against {then:.0f} s for release 0.1.0: {then / now:.1f} times as fast.")
    if peers:
        show(["Data", "TMB (s)", "Wald", "Default intervals", "Ratio", "Ratio, default"], peers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--tmb", action="store_true", dest="with_tmb")
    main(**vars(parser.parse_args()))
