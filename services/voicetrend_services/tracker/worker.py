"""The tracker: it stores results, keeps timelines up to date, and sends out what changed."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial

from voicetrend_services import metrics, workers
from voicetrend_services.backend import Backend
from voicetrend_services.logs.base import Delivery, patiently, together
from voicetrend_services.retention import erase, expire_audio
from voicetrend_services.stores.keys import BACKLOG, OUTBOX, Who
from voicetrend_services.stores.snapshots import Outgoing
from voicetrend_services.tracker.cohorts import refit_cohorts
from voicetrend_services.tracker.rescoring import feed_backlog, notice_changes, recover_pending
from voicetrend_shared.errors import Gone, NotFound
from voicetrend_shared.records.results import Result
from voicetrend_shared.timeline.participant import Derived

_BATCH = 256


async def run(backend: Backend) -> None:
    await patiently(lambda: recover_pending(backend))
    await together(
        workers.work(backend, "tracker", partial(handle, backend), batch=_BATCH),
        _repeat(backend, refresh_due, every_s=0.5),
        _repeat(backend, flush_outbox, every_s=0.2),
        # A bucket charges for each request.
        _repeat(backend, notice_changes, every_s=1 if backend.archive.shelf.folder else 10),
        _repeat(backend, feed_backlog, every_s=0.25),
        _repeat(backend, expire_audio, every_s=3600),
        _repeat(backend, refit_cohorts, every_s=3600),
    )


async def _repeat(backend: Backend, job: Callable[[Backend], Awaitable[bool]], *, every_s: float) -> None:
    """A job returns whether there may be more to do at once."""
    while True:
        await asyncio.sleep(0 if await patiently(lambda: job(backend)) else every_s)


async def handle(backend: Backend, deliveries: list[Delivery]) -> None:
    with metrics.STAGE.labels("track").time():
        results = await backend.held("results", deliveries, Result)
        await backend.state.add(results)
        derived = await _refresh_all(backend, {Who(result.study, result.participant) for result in results})
        for result in results:
            # It was scored just as the model, the settings or the participant's language changed.
            now = derived.get(who := Who(result.study, result.participant))
            if now and (
                result not in now.facts.results.get(result.scoring.id, ()) or result.scoring not in now.context.scorings
            ):
                await backend.state.redis.sadd(BACKLOG, who.member)


async def _refresh_all(backend: Backend, people: Collection[Who]) -> dict[Who, Derived]:
    archive, derived = backend.archive, {}
    contexts = {study: await backend.context(study) for study in {who.study for who in people}}

    async def one(who: Who, is_erased: bool) -> None:
        # A fact that was in flight may have arrived after the erasure. It made the participant due.
        if is_erased:
            await erase(backend, who)
        else:
            with suppress(NotFound):
                derived[who] = await backend.state.advance(who, contexts[who.study], backend.now)

    erased = await asyncio.to_thread(archive.shelf.map, lambda who: archive.is_erased(*who), people)
    await asyncio.gather(*map(one, people, erased))
    return derived


async def refresh_due(backend: Backend) -> bool:
    """Those with new facts, and those whom the clock has made stale or silent."""
    await _refresh_all(backend, due := await backend.state.due(backend.now(), _BATCH))
    return len(due) == _BATCH


async def flush_outbox(backend: Backend) -> bool:
    """Archive, publish, then remove. A crash between them sends the same alerts again, under the same ids."""
    entries = await backend.state.redis.lrange(OUTBOX, 0, _BATCH - 1)
    if not entries:
        return False
    outgoing = [Outgoing.model_validate_json(entry) for entry in entries]
    alerts = []
    for each in outgoing:
        with suppress(Gone):
            for record in each.records:
                await asyncio.to_thread(backend.archive.put, record)
            alerts += each.alerts
    await backend.publish("alerts", alerts)
    async with backend.state.redis.pipeline() as pipe:
        for entry in entries:
            pipe.lrem(OUTBOX, 1, entry)
        await pipe.execute()
    return True
