"""Each role's memory over 20,000 sessions, sent faster than they can be scored.

python -m benchmarks.endurance [FILE ...]
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import print_row, quick_bundle, resident
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.serving import LOGS, SESSIONS_EACH, forms, send_all, serving
from tests.making import days_ago
from tests.running import intake_topic

ROUNDS, EACH = 5, 4000
MAX_WAITING = 1000


def one_round(system, produce, files, first):
    """On Kafka, one in five comes through the intake topic. Gives the 503s, and the most sessions that waited."""
    by_topic = len(files) // 5 if produce else 0
    with ThreadPoolExecutor(2) as pool:
        sending = pool.submit(send_all, system, "s", forms(files[by_topic:]), first + by_topic)
        for number, data in enumerate(files[:by_topic], start=first):
            pool.submit(produce, "s", f"p{number // SESSIONS_EACH}", number, days_ago(0), free=data)
        waited = 0
        while not wait([sending], 1).done:
            waited = max(waited, system.metric("voicetrend_lag_messages", topic="sessions"))
        return sending.result(), waited


def main(paths):
    inputs, env = Inputs(paths), os.environ | {"VOICETREND_MAX_WAITING": str(MAX_WAITING)}
    lengths = [inputs.files(EACH // 8, seconds) for seconds in range(5, 13)]
    files = [data for group in zip(*lengths, strict=True) for data in group]
    print_row("MB after", *(f"{EACH * (n + 1):,}" for n in range(ROUNDS)), header=True)
    with TemporaryDirectory() as scratch:
        bundle, overload = quick_bundle(Path(scratch), "radar-seq2seq"), []
        for log in LOGS:
            with (
                serving(Path(scratch) / log, bundle, log, env=env) as system,
                intake_topic(system) if log == "Kafka" else nullcontext() as produce,
            ):
                system.run("study", "set", "s", "--simulated")
                roles = {name: role for name in ("api", "intake", "scorer", "tracker") if (role := system.child(name))}
                sizes, busy = [], []
                for number in range(ROUNDS):
                    busy.append(one_round(system, produce, files, number * EACH))
                    sizes.append([resident(role) // 2**20 for role in roles.values()])
            for name, column in zip(roles, zip(*sizes, strict=True), strict=True):
                print_row(f"{log}: {name}", *column)
            refused, waited = zip(*busy, strict=True)
            overload.append(f"{log}: {sum(refused):,} answers of 503, and at most {max(waited):,.0f} sessions waiting.")
    print("", *overload, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
