"""Draw figures in a process of their own, which runs this file.

The drawing library cannot be interrupted, and aborts its process where virtual memory is limited, as on many clusters.
"""

import logging
import pickle
import re
import subprocess
import sys
from typing import Any

log = logging.getLogger(__name__)


def draw(specs: dict[str, Any]) -> dict[str, tuple[bytes, bytes]]:
    """Each Vega-Lite spec as SVG and as PNG; or, if the library fails, none of them."""
    if not specs:
        return {}
    process = subprocess.run([sys.executable, "-P", __file__], input=pickle.dumps(specs), capture_output=True)
    if process.returncode:
        said = re.findall(r"(?:Fatal|\w*Error:).*", process.stderr.decode(errors="replace"))
        log.warning(
            "The report has no figures, as the drawing library stopped (%s). It needs over 32 GB of virtual memory, "
            "though it uses little. If `ulimit -v` allows less, run `rlpipe report` where it allows more.",
            said[-1] if said else f"status {process.returncode}",
        )
        return {}
    drawn: dict[str, tuple[bytes, bytes]] = pickle.loads(process.stdout)
    return drawn


def _drawn(spec: Any) -> tuple[bytes, bytes]:
    import vl_convert

    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    return svg.encode(), vl_convert.svg_to_png(svg, scale=2)


if __name__ == "__main__":
    pickle.dump({name: _drawn(spec) for name, spec in pickle.load(sys.stdin.buffer).items()}, sys.stdout.buffer)
