"""The smallest effective sample size per second on one core, beside CmdStan if $CMDSTAN names its folder.

Both sample hBayesDM's bandit2arm_delta on its example file, and are judged on the same quantities by the same code.
Times are processor times, with the warm-up and without compiling. Ours also covers the diagnostics and tables.
"""

import json
import os
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from time import process_time

import numpy as np
import polars as pl
import torch
from common import show

from rlpipe.config import load_config
from rlpipe.engine import Backend
from rlpipe.estimators import estimate
from rlpipe.estimators.bayes.mixing import mixing
from rlpipe.model import Likelihood
from rlpipe.pipeline.study import Study

ROOT = Path(__file__).resolve().parents[1]
CONFIG = ROOT / "configs/published/hbayesdm_bandit2arm.yaml"
SEEDS = (1, 2, 3)


def ours(chains, seed):
    config = load_config(CONFIG, [f"fit.chains={chains}"])
    model = Study(config, Backend(threads=1)).models["delta"]
    likelihood, began = Likelihood(model), process_time()
    fit = estimate(model, likelihood, config.fit, seed).fits.row(0, named=True)
    return process_time() - began, fit["min_ess"], fit["min_ess_tail"]


def compile_stan():
    program = ROOT / "build/stan/delta"
    program.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(ROOT / "benchmarks/stan/delta.stan", program.parent)
    flags = ["STAN_NO_RANGE_CHECKS=true", "PRECOMPILED_HEADERS=false"]
    subprocess.run(["make", "-C", os.environ["CMDSTAN"], *flags, program], check=True, capture_output=True)
    return program


def stan_data():
    trials = pl.read_csv(CONFIG.parent / load_config(CONFIG).data.path, separator="\t").sort("subjID", "trial")
    lengths = trials["subjID"].rle().struct["len"]
    return {
        "n_subjects": len(lengths),
        "n_rows": len(trials),
        "first_row": [1, *(lengths.cum_sum() + 1)],
        "second_arm": (trials["choice"] - 1).to_list(),
        "reward": trials["outcome"].to_list(),
    }


def stan(program, folder, seed):
    """Stan's defaults: four chains of 1,000 draws after 1,000 of warm-up."""
    (folder / "data.json").write_text(json.dumps(stan_data()))
    began, chains = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), []
    for chain in range(1, 5):
        command = [program, "sample", f"id={chain}", "data", "file=data.json", "random", f"seed={seed}"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        draws = pl.read_csv(folder / "output.csv", comment_prefix="#", infer_schema_length=None)
        chains.append(draws.select("^(mu|sigma|alpha|tau)\\..*$").to_numpy().T)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - began
    return seconds, *mixing(torch.from_numpy(np.stack(chains, 1)))[:, 1:].amin(0).tolist()


def main(folder):
    runs = {f"rlpipe, {chains} chains": [ours(chains, seed) for seed in SEEDS] for chains in (4, 8, 16, 32)}
    if "CMDSTAN" in os.environ:
        program = compile_stan()
        runs["CmdStan"] = [stan(program, folder, seed) for seed in SEEDS]
    rates = {name: median(bulk / seconds for seconds, bulk, _ in found) for name, found in runs.items()}
    rows = []
    for name, found in runs.items():
        seconds, bulk, tail = map(median, zip(*found, strict=True))
        ratio = f"{rates[name] / rates['CmdStan']:.1f}x" if "CmdStan" in rates else ""
        rows.append((name, f"{seconds:.1f}", f"{bulk:,.0f}", f"{tail:,.0f}", f"{rates[name]:,.0f}", ratio))
    show(["Sampler", "Seconds", "Smallest bulk ESS", "Smallest tail ESS", "Bulk ESS a second", "Ratio"], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
