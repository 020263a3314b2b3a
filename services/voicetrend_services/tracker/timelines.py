"""Derive participants' timelines from their facts in Redis. Any process may: the write is conditional."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from voicetrend_services.backend import Backend
from voicetrend_services.stores.keys import Who
from voicetrend_shared.errors import NotFound
from voicetrend_shared.records.alerts import AlertState, Step
from voicetrend_shared.records.facts import Facts
from voicetrend_shared.timeline.alerts import next_step
from voicetrend_shared.timeline.context import Context
from voicetrend_shared.timeline.participant import Derived, Summary, derive


async def refresh(backend: Backend, context: Context, who: Who) -> Derived:
    return await backend.state.update(who, lambda facts: derive(facts, context, backend.now()))


async def summaries(backend: Backend, context: Context, people: Sequence[Who]) -> list[Summary]:
    """From the stored snapshots, except where a fact, a setting or the clock has overtaken one."""
    found = []
    for who, snapshot in zip(people, await backend.state.snapshots(people), strict=True):
        if (
            snapshot
            and snapshot.basis == context.basis
            and not (snapshot.wake_at and snapshot.wake_at <= backend.now())
        ):
            found.append(snapshot.summary)
        else:
            with suppress(NotFound):  # Erased since the page was listed.
                found.append((await backend.state.advance(who, context, backend.now)).summary)
    return found


async def act_on_alert(
    backend: Backend,
    context: Context,
    alert_id: str,
    action: Literal["acknowledged", "resolved"],
    *,
    by: str,
    note: str | None,
) -> AlertState:
    """A repeat of the same action, by the same person and with the same note, adds nothing."""
    alert = await backend.state.alert(context.study.name, alert_id)

    def with_step(facts: Facts) -> Derived:
        steps = [step for step in facts.steps if step.alert == alert_id]
        added = []
        if (action, by, note) not in [(step.action, step.by, step.note) for step in steps]:
            added.append(next_step(alert, len(steps), Step(action=action, at=backend.now(), by=by, note=note)))
        derived = derive(replace(facts, steps=[*facts.steps, *added]), context, backend.now())
        records = [*added, *derived.reconciliation.records]
        return replace(derived, reconciliation=replace(derived.reconciliation, records=records))

    derived = await backend.state.update(Who(alert.study, alert.participant), with_step)
    return next(each for each in derived.summary.alerts if each.id == alert_id)
