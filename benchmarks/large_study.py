"""What size does to a study: the dashboard's first page, and the importer's memory.

python -m benchmarks.large_study
"""

import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import measured, timed
from tests.radar.records import data_uri, record, write_export
from tests.running import eventually, up
from voicetrend_services.backend import open_backend
from voicetrend_services.settings import Settings
from voicetrend_shared.records.questionnaires import Questionnaire


async def enrol(data, study, people):
    """Straight into Redis. Everyone has two questionnaires, and one in ten has relapsed."""
    async with open_backend(Settings.find(data)) as backend:
        now = datetime.now(UTC)
        await backend.state.add(
            Questionnaire(
                study=study,
                participant=f"p{n}",
                id=str(ago),
                instrument="phq8",
                answered_at=now - timedelta(ago),
                score=score,
            )
            for n in range(people)
            for ago, score in ((20, 2), (1, 3 if n % 10 else 15))
        )


def first_page_s(system, people):
    study = f"study-{people}"
    system.run("study", "set", study)
    asyncio.run(enrol(system.data, study, people))
    eventually(lambda: system.metric("voicetrend_participants", study=study) == people, 600)
    eventually(lambda: not system.metric("voicetrend_backlog_participants"), 600)
    return timed(lambda: system.http.get(f"/studies/{study}").raise_for_status(), repeats=101)


def import_cost(system, folder, sessions):
    """Each session holds 30 kB, as 15 s from the RADAR app does. It is not audio, so the scorer stays idle."""
    records = (
        record(1.7e9 + n * 400, {"audio_unscripted": data_uri(n.to_bytes(3) * 10_000)}, user=f"u{n // 40}")
        for n in range(sessions)
    )
    for _ in range(0, sessions, 40):
        write_export(folder, [next(records) for _ in range(40)])
    return measured("import", folder, "--study", folder.name, "--data", system.data)


def main():
    with TemporaryDirectory() as scratch, up(Path(scratch) / "data") as system:
        for people in (100, 10_000):
            print(f"First page with {people:,} participants: {1000 * first_page_s(system, people):.1f} ms", flush=True)
        for sessions in (2000, 20_000):
            done, seconds, peak = import_cost(system, Path(scratch) / f"export-{sessions}", sessions)
            print(f"Importing {done['sessions']:,} sessions: {seconds:.0f} s, {peak / 2**20:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
