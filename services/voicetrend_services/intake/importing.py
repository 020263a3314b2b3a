"""The import door. It holds a few sessions at a time, however large the source."""

import asyncio
from collections import Counter, defaultdict
from contextlib import nullcontext

from pydantic import ValidationError

from voicetrend_services.backend import Backend
from voicetrend_services.intake.accept import accept, archived
from voicetrend_services.stores.keys import Who
from voicetrend_services.tracker.timelines import summaries
from voicetrend_shared.errors import Gone, InputError, NotFound, explain
from voicetrend_shared.progress import Track
from voicetrend_shared.records.base import Record
from voicetrend_shared.records.questionnaires import Event, Questionnaire
from voicetrend_shared.records.sessions import Session
from voicetrend_shared.records.studies import Study
from voicetrend_shared.sources.arrivals import Arrival, Passed
from voicetrend_shared.sources.recognise import Source

_AT_ONCE = 8
_LARGE_BYTES = 8 * 2**20
_POLL_S = 0.1


class Imported(Record):
    """The first three counts are of what is new. `scored` and `refused` count repeats too, and need `wait`."""

    source: str
    dry_run: bool
    sessions: int
    questionnaires: int
    events: int
    already_there: int
    ignored: dict[str, int]
    left_out: list[str]
    scored: int | None = None
    refused: dict[str, int] | None = None


async def run_import(
    backend: Backend, source: Source, study: str, *, dry_run: bool, wait: bool, track: Track
) -> Imported:
    _enter(backend, Study(name=study, simulated=bool(source.simulated)), source, dry_run=dry_run)
    counts, ignored, left_out = Counter[type | None](), Counter[str](), []
    sessions: dict[str, set[str]] = defaultdict(set)
    tried: set[tuple[str, str]] = set()
    found = iter(
        track(source.found, f"Importing {source.kind}", len(source.found) if isinstance(source.found, list) else 0)
    )
    large = asyncio.Lock()

    async def is_new(arrival: Arrival) -> bool:
        if dry_run:
            repeat = (key := (arrival.fact.participant, arrival.fact.slot)) in tried
            tried.add(key)
            return (
                archived(backend.archive, arrival.fact, arrival.uploads, backend.now(), dry_run=True)[1] and not repeat
            )
        async with large if sum(upload.size for upload in arrival.uploads) > _LARGE_BYTES else nullcontext():
            return await accept(backend, arrival.fact, arrival.uploads)

    async def send_all() -> None:
        for each in found:
            if isinstance(each, Passed):
                if each.fault:
                    left_out.append(f"{each.place}: {each.reason}")
                else:
                    ignored[each.reason] += 1
                continue
            try:
                counts[type(each.fact) if await is_new(each) else None] += 1
            except Gone:
                ignored["erased or withdrawn"] += 1
            except (InputError, ValidationError) as error:
                left_out.append(f"{each.place}: {explain(error) if isinstance(error, ValidationError) else error}")
            else:
                sessions[each.fact.participant].update([each.fact.session] if isinstance(each.fact, Session) else [])

    await asyncio.gather(*(send_all() for _ in range(_AT_ONCE)))
    imported = Imported(
        source=source.kind,
        dry_run=dry_run,
        sessions=counts[Session],
        questionnaires=counts[Questionnaire],
        events=counts[Event],
        already_there=counts[None],
        ignored=ignored,
        left_out=sorted(left_out),
    )
    return (
        imported.model_copy(update=await _outcomes(backend, study, sessions, track))
        if wait and not dry_run
        else imported
    )


def _enter(backend: Backend, wanted: Study, source: Source, *, dry_run: bool) -> None:
    try:
        study = backend.archive.study(wanted.name)
    except NotFound:
        study = wanted if dry_run else backend.archive.create_study(wanted)
    if source.simulated not in (None, study.simulated):
        kinds = ("simulated", "real") if study.simulated else ("real", "simulated")
        raise InputError(f"The study {study.name!r} is {kinds[0]}, and these recordings are {kinds[1]}.")


async def _outcomes(backend: Backend, study: str, sessions: dict[str, set[str]], track: Track) -> dict[str, object]:
    reasons: Counter[str | None] = Counter()
    for participant, names in track(sessions.items(), "Waiting for results", len(sessions)):
        who = Who(study, participant)
        while True:
            context = backend.archive.context(study)
            results = [
                r
                for r in (await backend.state.facts_if_any(who)).results.get(context.scoring.id, ())
                if r.session in names
            ]
            if len(results) == len(names) or backend.archive.is_erased(*who):
                break
            await asyncio.sleep(_POLL_S)
        await summaries(backend, context, [who])
        reasons.update(result.reason for result in results)
    return {"scored": reasons.pop(None, 0), "refused": dict(reasons)}
