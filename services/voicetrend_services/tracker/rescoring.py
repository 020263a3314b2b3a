"""Bring stored history into line with a study's present model and settings, behind live traffic."""

from collections.abc import AsyncIterator

from voicetrend_services.backend import Backend
from voicetrend_services.parking import release_parked
from voicetrend_services.stores.keys import BACKLOG, DUE, Who, study_key
from voicetrend_shared.progress import Track

_PAGE = 1000
# Old sessions join the log only while it is shorter than this, so a new one never waits behind many.
_QUIET_LAG = 64


async def pages(backend: Backend, study: str) -> AsyncIterator[list[Who]]:
    after = None
    while people := await backend.state.participants(study, after=after, limit=_PAGE):
        yield people
        after = people[-1].participant


async def queue_study(backend: Backend, study: str) -> None:
    async for people in pages(backend, study):
        members = [who.member for who in people]
        async with backend.state.redis.pipeline() as pipe:
            await pipe.sadd(BACKLOG, *members).zadd(DUE, dict.fromkeys(members, 0)).execute()


async def notice_changes(backend: Backend) -> bool:
    """Commands change only the archive. This is how a change takes effect, and an upgrade too."""
    for context in await backend.contexts():
        key = study_key(context.study.name, "basis")
        if await backend.state.redis.get(key) != context.basis.encode():
            await queue_study(backend, context.study.name)
            await backend.state.redis.set(key, context.basis)
    return False


async def recover_pending(backend: Backend) -> None:
    """Send pending sessions round again, in case the log lost them or was swapped for the other kind."""
    for study in backend.archive.studies():
        if (await backend.state.counters(study.name)).get(("sessions", "pending")):
            await queue_study(backend, study.name)
    if due := await backend.state.due(backend.now(), -1):
        await backend.state.redis.sadd(BACKLOG, *(who.member for who in due))


async def feed_backlog(backend: Backend) -> bool:
    await release_parked(backend.state)
    members = await backend.state.redis.srandmember(BACKLOG, _QUIET_LAG)
    room = _QUIET_LAG - await backend.log.lag("sessions") if members else 0
    for who in map(Who.of, members):
        if room <= 0:
            break
        context, facts = await backend.context(who.study), await backend.state.facts_if_any(who)
        missing = {each.session: each for scoring in context.scorings for each in facts.unscored(scoring.id)}
        await backend.publish("sessions", list(reversed(missing.values())))
        # If the study changed meanwhile, the participant has been queued again and must stay so.
        if (await backend.context(who.study)).basis == context.basis:
            await backend.state.redis.srem(BACKLOG, who.member)
        room -= len(missing)
    return room > 0


async def rebuild(backend: Backend, track: Track) -> int:
    """Put the archive's facts into Redis, and return how many people that covers. Adds only what is missing."""
    count = 0
    for study in backend.archive.studies():
        for facts in track(backend.archive.participants(study.name), f"Restoring {study.name}", 0):
            await backend.state.add(facts)
            count += 1
        await queue_study(backend, study.name)
    await backend.state.mark_built()
    return count
