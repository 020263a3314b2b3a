"""The product beside its alternatives, on the same recordings and cores.

python -m benchmarks.speed [--only PART]... [FILE ...]

The recordings are made from the speech in the files, or else from simulated speech. Needs Linux.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.measuring import print_row
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.offline import CORES
from benchmarks.speed.table import PARTS, Run


@click.command(help=__doc__)
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False))
@click.option("--only", multiple=True, type=click.Choice(list(PARTS)))
def main(files, only):
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command sets it.
    with TemporaryDirectory() as scratch:
        run = Run(Inputs(files), Path(scratch))
        print(f"{CORES} cores. 100x is a hundred times real time.\n")
        print_row("What", "voicetrend", "Against", "Ratio", "Target", "Peak memory", header=True)
        for name in only or PARTS:
            PARTS[name](run)


if __name__ == "__main__":
    main()
