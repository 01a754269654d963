"""Hierarchical fits with many effects for each subject, as whole commands on two cores.

The two-step fit needs the public data where its config says.
"""

import tempfile

from common import show
from recovery import CORES, ROOT, command

CONFIGS = {
    "`rlddm`, 100 x 200, four correlated effects": "studies/r7.yaml",
    "`ts_par7`, 151 real subjects x 200, seven effects": "nussenbaum2020_age.yaml",
}

if __name__ == "__main__":
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, config in CONFIGS.items():
            for intervals in ("wald", "auto"):
                options = f"--threads={CORES}", f"--set=fit.intervals={intervals}"
                run = command(scratch, "fit", ROOT / "configs" / config, *options, repeats=1)
                rows.append(
                    (name, intervals, f"{run.seconds:.1f}", f"{run.megabytes:.0f}", run.results.fits["status"][0])
                )
    show(["Model", "Intervals", "Seconds", "Peak (MB)", "Status"], rows)
