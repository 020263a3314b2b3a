"""A participant's stored summary, and their share of the study's counters and indexes, which changes with it."""

import json
from datetime import datetime
from typing import get_args

from redis.asyncio.client import Pipeline

from voicetrend_services.stores import listing
from voicetrend_services.stores.keys import OUTBOX, SNAPSHOT, Who, study_key
from voicetrend_shared.records.alerts import Alert, AlertState, AlertStatus, AlertStep
from voicetrend_shared.records.base import Record
from voicetrend_shared.timeline.participant import Derived, Summary


class Snapshot(Record):
    basis: str
    wake_at: datetime | None
    summary: Summary
    counters: dict[str, float]


class Outgoing(Record):
    """`records` go to the archive, and then `alerts` to the log."""

    records: list[Alert | AlertStep]
    alerts: list[AlertState]


def alert_cursor(alert: AlertState) -> str:
    return f"{alert.at:%Y%m%dT%H%M%S}_{alert.id}"


def store(pipe: Pipeline, who: Who, old: Snapshot | None, derived: Derived) -> None:
    counts = {json.dumps(name): value for name, value in derived.counters().items()}
    new = Snapshot(basis=derived.context.basis, wake_at=derived.wake_at, summary=derived.summary, counters=counts)
    if new == old:
        return
    records = derived.reconciliation.records
    pipe.hset(who.key, mapping={SNAPSHOT: new.model_dump_json(), **{r.slot: r.model_dump_json() for r in records}})
    _count(pipe, who, old.counters if old else {}, counts)
    _list(pipe, who, listing.entries(old.summary) if old else set(), listing.entries(new.summary))
    before = {alert.id: alert for alert in old.summary.alerts} if old else {}
    changed = [alert for alert in new.summary.alerts if alert != before.get(alert.id)]
    for alert in changed:
        _index(pipe, alert)
    # After a rebuild every alert is new to the indexes, but only those with new records are news.
    touched = {record.id if isinstance(record, Alert) else record.alert for record in records}
    if records:
        pipe.sadd(who.added_key, *(record.slot for record in records))
        outgoing = Outgoing(records=records, alerts=[alert for alert in changed if alert.id in touched])
        pipe.rpush(OUTBOX, outgoing.model_dump_json())


def withdraw(pipe: Pipeline, who: Who, old: Snapshot) -> None:
    _count(pipe, who, old.counters, {})
    _list(pipe, who, listing.entries(old.summary), set())
    for alert in old.summary.alerts:
        _index(pipe, alert, erased=True)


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
