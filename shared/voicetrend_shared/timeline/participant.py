"""A participant's timeline: the same for the same facts, study and time, in whatever order they came."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from voicetrend_shared.records.alerts import AlertState
from voicetrend_shared.records.base import Record
from voicetrend_shared.records.facts import Facts
from voicetrend_shared.records.questionnaires import Event, Participation
from voicetrend_shared.records.results import Result, Total
from voicetrend_shared.records.sessions import Submission
from voicetrend_shared.timeline.adherence import Adherence, participation
from voicetrend_shared.timeline.aggregates import END, Aggregates, Stretch
from voicetrend_shared.timeline.alerts import Reconciliation, reconcile
from voicetrend_shared.timeline.clinical import ClinicalState, ClinicalSummary
from voicetrend_shared.timeline.context import Context
from voicetrend_shared.timeline.counters import Counters, Counts
from voicetrend_shared.timeline.pairing import anchored_totals
from voicetrend_shared.timeline.severity import Severity, State, session_threshold


class Summary(Record):
    participant: str
    simulated: bool
    status: Participation
    last_contact_at: datetime | None
    sessions: int = Field(description="The usable ones")
    pending: int
    refused: int
    questionnaires: int
    adherence: Adherence
    severity: Severity
    trend: list[float] = Field(description="The probabilities of the latest sessions that voted, oldest first")
    clinical: ClinicalSummary
    alerts: list[AlertState]


class PendingSession(Record):
    session: str
    recorded_at: datetime
    status: Literal["pending"] = "pending"


class ScoredSession(Result):
    vote: Literal["low", "high"] | None = Field(description="Null where the session does not vote")
    severity: State | None = Field(description="The participant's severity once this session had voted")
    anchored_total: Total | None = Field(description="The estimate, anchored to earlier questionnaires")


class ScoredQuestionnaire(Record):
    id: str
    instrument: str
    answered_at: datetime
    items: dict[str, float]
    score: float | None = Field(description="Null where too many items are missing")
    state: ClinicalState | None = Field(description="The clinical state after it, if it counts towards that")


class Timeline(Record):
    summary: Summary
    sessions: list[ScoredSession | PendingSession]
    questionnaires: list[ScoredQuestionnaire]
    events: list[Event]


@dataclass(frozen=True)
class Derived:
    facts: Facts
    context: Context
    summary: Summary
    stretch: Stretch
    pending: list[Submission]
    counts: Counts
    reconciliation: Reconciliation
    wake_at: datetime | None

    def counters(self) -> Counters:
        summary = self.summary
        return {
            ("participants", summary.severity.state): 1,
            ("clinical", summary.clinical.state): 1,
            ("sessions", "pending"): summary.pending,
            ("visits", "expected"): summary.adherence.expected,
            ("visits", "met"): summary.adherence.met,
            **Counter(("alerts", alert.kind, alert.status) for alert in summary.alerts),
            **self.counts.sums,
            **self.counts.drift(self.context),
        }

    def timeline(self) -> Timeline:
        """It has only what was rolled over, so derive this from all of the facts."""
        anchored = anchored_totals(
            self.stretch.history, self.facts.questionnaires, self.context.study.settings.pairing_days
        )
        sessions: list[ScoredSession | PendingSession] = [
            *(self._scored(result, anchored.get(result.session)) for result in self.stretch.history),
            *(PendingSession(session=each.session, recorded_at=each.recorded_at) for each in self.pending),
        ]
        states = {turn.cause.slot: turn.state for turn in self.stretch.turns}
        return Timeline(
            summary=self.summary,
            sessions=sorted(sessions, key=lambda each: (each.recorded_at, each.session)),
            questionnaires=[
                ScoredQuestionnaire(
                    **each.model_dump(include={"id", "instrument", "answered_at", "items"}),
                    score=each.total,
                    state=states.get(each.slot),
                )
                for each in self.facts.questionnaires
            ],
            events=self.facts.events,
        )

    def _scored(self, result: Result, anchored: Total | None) -> ScoredSession:
        severity, vote = self.stretch.votes.get(result.session), None
        if severity and result.prediction:
            threshold = session_threshold(self.context.study.settings.voting, result.prediction.threshold)
            vote = "high" if result.prediction.probability >= threshold else "low"
        return ScoredSession(**dict(result), vote=vote, severity=severity and severity.state, anchored_total=anchored)


def timeline_as_of(facts: Facts, context: Context, as_of: datetime) -> Timeline:
    """From what had happened by then. Its alerts are those that the facts call for, without their handling."""
    return derive(facts.during(lambda at: at <= as_of), context, as_of).timeline()


def derive(facts: Facts, context: Context, now: datetime, before: Aggregates | None = None) -> Derived:
    """`before` stands for the earlier facts, and is used up."""
    settings, totals = context.study.settings, before or Aggregates()
    pending = facts.unscored(context.scoring.id)
    stretch = totals.roll(facts, context, END)
    reconciliation = reconcile(facts, totals.causes(context, scored=not pending), context, now, scored=not pending)

    severity, wakes = totals.poll.severity(context.scoring.model), [reconciliation.wake_at]
    if severity.as_of:
        stale_at = severity.as_of + timedelta(days=settings.voting.stale_days)
        severity = severity.model_copy(update={"state": "stale"}) if now >= stale_at else severity
        wakes += [stale_at] * (now < stale_at)
    if severity.model and context.model:
        severity = severity.model_copy(update={"validation": context.model.validation(context.study.name)})
    adherence, next_visit = totals.attendance.adherence(facts.events, settings.visit_days, now)
    summary = Summary(
        participant=facts.participant,
        simulated=context.study.simulated,
        status=participation(facts.events, now),
        last_contact_at=totals.attendance.last_contact,
        sessions=totals.counts.sessions("ok"),
        pending=len(pending),
        refused=totals.counts.sessions("refused"),
        questionnaires=totals.counts.questionnaires,
        adherence=adherence,
        severity=severity,
        trend=totals.poll.trend,
        clinical=totals.clinical,
        alerts=reconciliation.alerts,
    )
    wake_at = min(filter(None, [*wakes, next_visit]), default=None)
    return Derived(facts, context, summary, stretch, pending, totals.counts, reconciliation, wake_at)
