"""Redis: each participant's facts, the summary derived from them, and the indexes over those.

Everything here but the tokens can be rebuilt from the archive. `S` is a hash of the study's name.

| Key | |
|---|---|
| `vt:format` | The format version |
| `vt:participant:KEY` | Hash: each fact by its slot, and `snapshot` |
| `vt:S:participants`, `vt:S:counters` | The ids in order, and the sums of everyone's counters |
| `vt:S:alerts`, `vt:S:alerts:STATUS`, `vt:S:paging` | Alerts by id, by status and time, and those that page |
| `vt:S:list:FILTER:ORDER`, `vt:S:urgent:STATUS` | Participants and alerts in the dashboard's orders |
| `vt:S:basis` | The settings and models that the snapshots were last queued for |
| `vt:due`, `vt:backlog` | Participants to derive again, by time; those with sessions to score again |
| `vt:parked`, `vt:S:parked-for` | Participants whose sessions cannot be scored yet, by when to retry; the cause |
| `vt:outbox` | Changed alerts that are not yet in the archive and on the log |
"""

import json
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self, get_args

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.client import Pipeline

from voicetrend_services.stores import listing
from voicetrend_shared.errors import NotFound, Unreadable
from voicetrend_shared.records.alerts import Alert, AlertState, AlertStatus, AlertStep
from voicetrend_shared.records.base import FORMAT, Record, digest, participant_key
from voicetrend_shared.records.facts import FACT, AnyFact, Facts
from voicetrend_shared.timeline.counters import Counters, counters
from voicetrend_shared.timeline.participant import Derived, Summary

FORMAT_KEY, DUE, BACKLOG, PARKED, OUTBOX = "vt:format", "vt:due", "vt:backlog", "vt:parked", "vt:outbox"
_SNAPSHOT = b"snapshot"


class Who(NamedTuple):
    study: str
    participant: str

    @property
    def key(self) -> str:
        return f"vt:participant:{participant_key(*self)}"

    @property
    def member(self) -> str:
        return json.dumps(self)

    @classmethod
    def of(cls, member: bytes) -> Self:
        return cls(*json.loads(member))


class Snapshot(Record):
    basis: str
    wake_at: datetime | None
    summary: Summary
    counters: dict[str, float]


class Outgoing(Record):
    """`records` go to the archive, and then `alerts` to the log."""

    records: list[Alert | AlertStep]
    alerts: list[AlertState]


def connect(url: str) -> Redis:
    pool = BlockingConnectionPool.from_url(url, max_connections=32, socket_connect_timeout=5, socket_timeout=30)
    return Redis.from_pool(pool)


def study_key(study: str, name: str) -> str:
    return f"vt:{digest(study)}:{name}"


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
                pipe.hsetnx(who.key, fact.slot, fact.model_dump_json())
                pipe.zadd(study_key(who.study, "participants"), {who.participant: 0})
                pipe.zadd(DUE, {who.member: 0})
                if fact.type == "event" and fact.language:
                    pipe.sadd(BACKLOG, who.member)
            await pipe.execute()

    async def has(self, fact: AnyFact) -> bool:
        return bool(await self.redis.hexists(Who(fact.study, fact.participant).key, fact.slot))

    async def facts_if_any(self, who: Who) -> Facts:
        """Empty for someone who has sent nothing, or was erased a moment ago."""
        fields = await self.redis.hgetall(who.key)
        return _facts(who, fields) if fields else Facts.of(*who, [])

    async def facts(self, who: Who) -> Facts:
        return _facts(who, await self.redis.hgetall(who.key))

    async def update(self, who: Who, derive: Callable[[Facts], Derived]) -> Derived:
        """Derive from the facts and store what changed in one atomic write. If a fact arrives, start again."""

        async def attempt(pipe: Any) -> Derived:
            fields = await pipe.hgetall(who.key)
            derived = derive(_facts(who, fields))
            due = await pipe.zscore(DUE, who.member)
            pipe.multi()
            _store(pipe, who, Snapshot.model_validate_json(fields[_SNAPSHOT]) if _SNAPSHOT in fields else None, derived)
            if derived.wake_at and due != derived.wake_at.timestamp():
                pipe.zadd(DUE, {who.member: derived.wake_at.timestamp()})
            elif not derived.wake_at and due is not None:
                pipe.zrem(DUE, who.member)
            return derived

        derived: Derived = await self.redis.transaction(attempt, who.key, value_from_callable=True)
        return derived

    async def erase(self, who: Who) -> None:
        """Remove the participant, their share of the counters, and their place in every index."""

        async def attempt(pipe: Any) -> None:
            stored, outgoing = await pipe.hget(who.key, _SNAPSHOT), await pipe.lrange(OUTBOX, 0, -1)
            pipe.multi()
            pipe.delete(who.key).zrem(study_key(who.study, "participants"), who.participant)
            pipe.zrem(DUE, who.member).srem(BACKLOG, who.member).zrem(PARKED, who.member)
            if stored:
                old = Snapshot.model_validate_json(stored)
                _count(pipe, who, old.counters, {})
                _list(pipe, who, listing.entries(old.summary), set())
                for alert in old.summary.alerts:
                    _index(pipe, alert, erased=True)
            for entry in outgoing:
                if Outgoing.model_validate_json(entry).records[0].key == participant_key(*who):
                    pipe.lrem(OUTBOX, 0, entry)

        await self.redis.transaction(attempt, who.key)

    async def snapshots(self, people: Sequence[Who]) -> list[Snapshot | None]:
        """None for a participant whose latest facts are not in their snapshot yet."""
        async with self.redis.pipeline() as pipe:
            for who in people:
                pipe.hget(who.key, _SNAPSHOT).zscore(DUE, who.member)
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


def alert_cursor(alert: AlertState) -> str:
    return f"{alert.at:%Y%m%dT%H%M%S}_{alert.id}"


def _facts(who: Who, fields: dict[bytes, bytes]) -> Facts:
    if not fields:
        raise NotFound(f"There is no participant {who.participant!r} in this study.")
    return Facts.of(*who, (FACT.validate_json(data) for slot, data in fields.items() if slot != _SNAPSHOT))


def _store(pipe: Pipeline, who: Who, old: Snapshot | None, derived: Derived) -> None:
    counts = {json.dumps(name): value for name, value in counters(derived).items()}
    new = Snapshot(basis=derived.context.basis, wake_at=derived.wake_at, summary=derived.summary, counters=counts)
    if new == old:
        return
    records = derived.reconciliation.records
    pipe.hset(who.key, mapping={_SNAPSHOT: new.model_dump_json(), **{r.slot: r.model_dump_json() for r in records}})
    _count(pipe, who, old.counters if old else {}, counts)
    _list(pipe, who, listing.entries(old.summary) if old else set(), listing.entries(new.summary))
    changed = [alert for alert in new.summary.alerts if not old or alert not in old.summary.alerts]
    for alert in changed:
        _index(pipe, alert)
    # After a rebuild every alert is new to the indexes, but only those with new records are news.
    touched = {record.id if isinstance(record, Alert) else record.alert for record in records}
    if records:
        outgoing = Outgoing(records=records, alerts=[alert for alert in changed if alert.id in touched])
        pipe.rpush(OUTBOX, outgoing.model_dump_json())


def _count(pipe: Pipeline, who: Who, before: dict[str, float], after: dict[str, float]) -> None:
    for name in after.keys() | before.keys():
        if change := after.get(name, 0) - before.get(name, 0):
            pipe.hincrbyfloat(study_key(who.study, "counters"), name, change)


def _list(pipe: Pipeline, who: Who, before: set[tuple[str, str]], after: set[tuple[str, str]]) -> None:
    for index, member in before - after:
        pipe.zrem(study_key(who.study, index), member)
    for index, member in after - before:
        pipe.zadd(study_key(who.study, index), {member: 0})


def _index(pipe: Pipeline, alert: AlertState, *, erased: bool = False) -> None:
    if erased:
        pipe.hdel(study_key(alert.study, "alerts"), alert.id)
    else:
        pipe.hset(study_key(alert.study, "alerts"), alert.id, alert.model_dump_json())
    held = () if erased else (alert.status, "all")
    places: list[tuple[str, str, str, float]] = [
        *((status, "alerts", alert_cursor(alert), 0) for status in (*get_args(AlertStatus), "all")),
        *((status, "urgent", alert.id, listing.urgency(alert)) for status in listing.ACTIVE),
    ]
    for status, index, member, score in places:
        if status in held:
            pipe.zadd(study_key(alert.study, f"{index}:{status}"), {member: score})
        else:
            pipe.zrem(study_key(alert.study, f"{index}:{status}"), member)
    if "open" in held and alert.notified:
        # The microseconds and a few digits of the id tell apart alerts that were opened together.
        opened = f"{alert.opened_at:%Y-%m-%dT%H:%M:%S.%fZ}-{alert.id[:3]}"
        pipe.hset(study_key(alert.study, "paging"), alert.id, json.dumps([alert.kind, opened]))
    else:
        pipe.hdel(study_key(alert.study, "paging"), alert.id)
