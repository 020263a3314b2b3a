"""Redis: each participant's facts, the summary derived from them, and the indexes over those."""

import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis

from voicetrend_services.stores import listing, rolling
from voicetrend_services.stores.keys import BACKLOG, DUE, FORMAT_KEY, OUTBOX, PARKED, SNAPSHOT, Who, study_key
from voicetrend_services.stores.rolling import Loaded
from voicetrend_services.stores.snapshots import Outgoing, Snapshot, store, withdraw
from voicetrend_shared.errors import NotFound, Unreadable
from voicetrend_shared.records.alerts import AlertState, AlertStatus
from voicetrend_shared.records.base import FORMAT, participant_key
from voicetrend_shared.records.facts import AnyFact, Facts
from voicetrend_shared.timeline.aggregates import Aggregates
from voicetrend_shared.timeline.context import Context
from voicetrend_shared.timeline.counters import Counters
from voicetrend_shared.timeline.participant import Derived, derive


def connect(url: str) -> Redis:
    pool = BlockingConnectionPool.from_url(url, max_connections=32, socket_connect_timeout=5, socket_timeout=30)
    return Redis.from_pool(pool)


class State:
    def __init__(self, redis: Redis) -> None:
        # redis-py types each reply as all that it could ever be.
        self.redis: Any = redis

    async def is_built(self) -> bool:
        stored = await self.redis.get(FORMAT_KEY)
        if stored and int(stored) != FORMAT:
            raise Unreadable(f"Redis holds format {int(stored)}, and this release reads {FORMAT}. Upgrade voicetrend.")
        return bool(stored)

    async def mark_built(self) -> None:
        await self.redis.set(FORMAT_KEY, FORMAT)

    async def add(self, facts: Iterable[AnyFact]) -> None:
        """Store each fact unless its slot is taken, and make its participant due, all or nothing."""
        async with self.redis.pipeline() as pipe:
            for fact in facts:
                who = Who(fact.study, fact.participant)
                pipe.hsetnx(who.key, slot := fact.slot, fact.model_dump_json()).sadd(who.added_key, slot)
                pipe.zadd(study_key(who.study, "participants"), {who.participant: 0})
                pipe.zadd(DUE, {who.member: 0})
                if fact.type == "event" and fact.language:
                    pipe.sadd(BACKLOG, who.member)
            await pipe.execute()

    async def has(self, fact: AnyFact) -> bool:
        return bool(await self.redis.hexists(Who(fact.study, fact.participant).key, fact.slot))

    async def facts_if_any(self, who: Who) -> Facts:
        """Empty for someone who has sent nothing, or was erased a moment ago."""
        return Facts.of(*who, (await rolling.load_all(self.redis, who)).facts.values())

    async def facts(self, who: Who) -> Facts:
        return _facts(who, await rolling.load_all(self.redis, who))

    async def update(self, who: Who, work: Callable[[Facts], Derived]) -> Derived:
        """Derive from all of the facts, and store what changed."""
        return await self._update(who, rolling.load_all, lambda _, loaded: work(_facts(who, loaded)))

    async def advance(self, who: Who, context: Context, now: Callable[[], datetime]) -> Derived:
        """As `update`, from the aggregates and the facts since. What it gives has a summary, and no timeline."""

        def work(pipe: Any, loaded: Loaded) -> Derived:
            facts, aggregates = _facts(who, loaded), loaded.aggregates or Aggregates()
            if (settled := aggregates.settle(facts, context)) or not loaded.aggregates:
                rolling.save(pipe, who, aggregates if settled else None, loaded.facts, context)
            return derive(facts, context, now(), aggregates)

        return await self._update(who, partial(rolling.load_recent, context=context), work)

    async def _update(
        self, who: Who, load: Callable[[Any, Who], Awaitable[Loaded]], work: Callable[[Any, Loaded], Derived]
    ) -> Derived:
        """One atomic write. If a fact arrives meanwhile, it starts again."""

        async def attempt(pipe: Any) -> Derived:
            loaded, due = await load(pipe, who), await pipe.zscore(DUE, who.member)
            pipe.multi()
            derived = work(pipe, loaded)
            store(pipe, who, Snapshot.model_validate_json(loaded.snapshot) if loaded.snapshot else None, derived)
            if derived.wake_at and due != derived.wake_at.timestamp():
                pipe.zadd(DUE, {who.member: derived.wake_at.timestamp()})
            elif not derived.wake_at and due is not None:
                pipe.zrem(DUE, who.member)
            return derived

        derived: Derived = await self.redis.transaction(attempt, who.key, who.rolled_key, value_from_callable=True)
        return derived

    async def erase(self, who: Who) -> None:
        """Remove the participant, their share of the counters, and their place in every index."""

        async def attempt(pipe: Any) -> None:
            stored, outgoing = await pipe.hget(who.key, SNAPSHOT), await pipe.lrange(OUTBOX, 0, -1)
            pipe.multi()
            pipe.delete(who.key, who.rolled_key, who.added_key)
            pipe.zrem(study_key(who.study, "participants"), who.participant)
            pipe.zrem(DUE, who.member).srem(BACKLOG, who.member).zrem(PARKED, who.member)
            if stored:
                withdraw(pipe, who, Snapshot.model_validate_json(stored))
            for entry in outgoing:
                if Outgoing.model_validate_json(entry).records[0].key == participant_key(*who):
                    pipe.lrem(OUTBOX, 0, entry)

        await self.redis.transaction(attempt, who.key)

    async def snapshots(self, people: Sequence[Who]) -> list[Snapshot | None]:
        """None for a participant whose latest facts are not in their snapshot yet."""
        async with self.redis.pipeline() as pipe:
            for who in people:
                pipe.hget(who.key, SNAPSHOT).zscore(DUE, who.member)
            replies = await pipe.execute()
        pairs = zip(replies[::2], replies[1::2], strict=True)
        return [Snapshot.model_validate_json(data) if data and due != 0 else None for data, due in pairs]

    async def participants(self, study: str, *, after: str | None, limit: int) -> list[Who]:
        start = "-" if after is None else f"({after}"
        names = await self.redis.zrangebylex(study_key(study, "participants"), start, "+", 0, limit)
        return [Who(study, name.decode()) for name in names]

    async def participant_count(self, study: str) -> int:
        return int(await self.redis.zcard(study_key(study, "participants")))

    async def alert(self, study: str, alert_id: str) -> AlertState:
        data = await self.redis.hget(study_key(study, "alerts"), alert_id)
        if data is None:
            raise NotFound(f"There is no alert {alert_id!r} in this study.")
        return AlertState.model_validate_json(data)

    async def alerts(
        self, study: str, status: AlertStatus | None, *, after: str | None, limit: int
    ) -> list[AlertState]:
        """Newest first. `after` is the `alert_cursor` of the last one on the page before."""
        start, index = "+" if after is None else f"({after}", study_key(study, f"alerts:{status or 'all'}")
        ids = [cursor.rpartition(b"_")[2] for cursor in await self.redis.zrevrangebylex(index, start, "-", 0, limit)]
        return await self._alerts(study, ids)

    async def listed(self, study: str, index: str, *, search: str, start: int, count: int) -> tuple[list[Who], int]:
        """A page of one of `listing`'s indexes, and how many it has in all. Only a search reads all of it."""
        key = study_key(study, index)
        if search:
            names = [listing.participant_in(member) for member in await self.redis.zrange(key, 0, -1)]
            names = [name for name in names if search.casefold() in name.casefold()]
            return [Who(study, name) for name in names[start : start + count]], len(names)
        members = await self.redis.zrange(key, start, start + count - 1)
        return [Who(study, listing.participant_in(member)) for member in members], await self.redis.zcard(key)

    async def urgent(self, study: str, status: str, *, start: int, count: int) -> tuple[list[AlertState], int]:
        key = study_key(study, f"urgent:{status}")
        ids = await self.redis.zrange(key, start, start + count - 1)
        return await self._alerts(study, ids), await self.redis.zcard(key)

    async def _alerts(self, study: str, ids: list[bytes]) -> list[AlertState]:
        found = await self.redis.hmget(study_key(study, "alerts"), ids) if ids else []
        return [AlertState.model_validate_json(data) for data in found if data]

    async def paging(self, study: str) -> list[tuple[str, str]]:
        """The kind and opening time of each open alert that has notified."""
        return [tuple(json.loads(data)) for data in await self.redis.hvals(study_key(study, "paging"))]

    async def counters(self, study: str) -> Counters:
        stored = await self.redis.hgetall(study_key(study, "counters"))
        return {tuple(json.loads(name)): round(float(value), 6) for name, value in stored.items()}

    async def due(self, now: datetime, limit: int) -> list[Who]:
        return [Who.of(member) for member in await self.redis.zrangebyscore(DUE, 0, now.timestamp(), 0, limit)]


def _facts(who: Who, loaded: Loaded) -> Facts:
    if not loaded.facts:
        raise NotFound(f"There is no participant {who.participant!r} in this study.")
    return Facts.of(*who, loaded.facts.values())
