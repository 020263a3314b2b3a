"""A participant's aggregates in Redis, so that an update reads only their recent facts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from voicetrend_services.stores.keys import SNAPSHOT, Who
from voicetrend_shared.records.facts import FACT, AnyFact
from voicetrend_shared.timeline.aggregates import Aggregates, rolled_under
from voicetrend_shared.timeline.context import Context


@dataclass(frozen=True)
class _Stored:
    """`slots` are those of the facts that were there at the time, and are still needed."""

    aggregates: Aggregates
    slots: set[str]


_STORED = TypeAdapter(_Stored)


@dataclass(frozen=True)
class Loaded:
    """`facts` are by slot. Without `aggregates` they are all that there are."""

    facts: dict[str, AnyFact]
    snapshot: bytes | None
    aggregates: Aggregates | None = None


async def load_all(redis: Any, who: Who) -> Loaded:
    return _loaded((slot.decode(), data) for slot, data in (await redis.hgetall(who.key)).items())


async def load_recent(redis: Any, who: Who, context: Context) -> Loaded:
    """Or all, where there are no aggregates, or a late fact or a change to the study has outdated them."""
    if not (data := await redis.hget(who.rolled_key, rolled_under(context))):
        return await load_all(redis, who)
    stored, added = _STORED.validate_json(data), {slot.decode() for slot in await redis.smembers(who.added_key)}
    slots = [SNAPSHOT, *stored.slots | added]
    recent = _loaded(zip(slots, await redis.hmget(who.key, slots), strict=True))
    if all(stored.aggregates.admits(fact, context) for slot, fact in recent.facts.items() if slot not in stored.slots):
        return Loaded(recent.facts, recent.snapshot, stored.aggregates)
    return await load_all(redis, who)


def save(pipe: Any, who: Who, aggregates: Aggregates | None, facts: dict[str, AnyFact], context: Context) -> None:
    """Replace what is stored."""
    pipe.delete(who.rolled_key, who.added_key)
    if aggregates:
        slots = {slot for slot, fact in facts.items() if aggregates.needs(fact, context)}
        pipe.hset(who.rolled_key, rolled_under(context), _STORED.dump_json(_Stored(aggregates, slots)))


def _loaded(fields: Iterable[tuple[str, bytes | None]]) -> Loaded:
    held = {slot: data for slot, data in fields if data}
    snapshot = held.pop(SNAPSHOT, None)
    return Loaded({slot: FACT.validate_json(data) for slot, data in held.items()}, snapshot)
