"""The one way in, behind every door. Once it returns, what was sent is kept."""

import asyncio
import hashlib
from collections.abc import Sequence
from datetime import datetime, timedelta

from voicetrend_services import metrics
from voicetrend_services.backend import Backend
from voicetrend_services.stores.archive import Archive
from voicetrend_shared.errors import Conflict, Gone, InputError
from voicetrend_shared.records.facts import AnyFact
from voicetrend_shared.records.questionnaires import Event, Questionnaire
from voicetrend_shared.records.sessions import Recording, Session, Submission
from voicetrend_shared.sources.arrivals import Upload, check_size
from voicetrend_shared.timeline.adherence import participation

_CLOCK_SLACK = timedelta(days=1)


async def accept(backend: Backend, fact: Session | Questionnaire | Event, uploads: Sequence[Upload] = ()) -> bool:
    """Returns whether the fact is new. Raises InputError or ValidationError, and then keeps nothing.

    The order is archive, log, Redis. A crash between any two leaves the sender without an answer, and their
    retry does the remaining steps. Only sessions need scoring, so no questionnaire is ever on the log.
    """
    with metrics.STAGE.labels("intake").time():
        stored, is_new = await asyncio.to_thread(archived, backend.archive, fact, uploads, backend.now())
        if is_new or not await backend.state.has(stored):
            if isinstance(stored, Submission):
                await backend.publish("sessions", [stored])
            await backend.state.add([stored])
    metrics.ACCEPTED.labels(stored.type).inc(is_new)
    return is_new


def archived(
    archive: Archive,
    fact: Session | Questionnaire | Event,
    uploads: Sequence[Upload],
    now: datetime,
    *,
    dry_run: bool = False,
) -> tuple[AnyFact, bool]:
    """Check the fact and store it, its audio first. Returns what the archive holds, and whether that is new."""
    # One session from a phone with a wrong clock would otherwise stay the latest for good.
    if fact.when > now + _CLOCK_SLACK:
        raise InputError(f"{fact.when.isoformat()} is in the future. Check the sender's clock.")
    archive.check_not_erased(fact.study, fact.participant)
    if (
        not isinstance(fact, Event)
        and participation(archive.events(fact.study, fact.participant), fact.when) == "withdrawn"
    ):
        raise Gone("This participant had withdrawn by then.")
    check_size(sum(upload.size for upload in uploads))
    audio, recordings = {}, []
    for upload in sorted(uploads, key=lambda each: each.task.lower()):
        data = upload.read()
        audio[sha256 := hashlib.sha256(data).hexdigest()] = data
        recordings.append(Recording(task=upload.task, audio_sha256=sha256, text=upload.text, turns=upload.turns))
    sent = (
        Submission(**fact.header(), accepted_at=now, recordings=tuple(recordings))
        if isinstance(fact, Session)
        else fact
    )
    stored = archive.get(sent.study, sent.participant, sent.slot)
    if stored is None and not dry_run:
        for sha256, data in audio.items():
            archive.put_audio(sent.study, sent.participant, sha256, data)
        stored = archive.put(sent)
    stored = stored or sent
    if differing := [field for field, value in sent if field != "accepted_at" and value != getattr(stored, field)]:
        raise Conflict(f"This id is already stored with other {' and '.join(differing)}. Send this under a new id.")
    return stored, stored is sent
