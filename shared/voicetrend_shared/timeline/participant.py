"""A participant's timeline: the same for the same facts, study and time, in whatever order they came."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from voicetrend_shared.change.detector import detect
from voicetrend_shared.change.voice import PRIOR, voice_series
from voicetrend_shared.records.alerts import AlertState
from voicetrend_shared.records.base import Record
from voicetrend_shared.records.facts import Facts
from voicetrend_shared.records.questionnaires import Event, Participation, Questionnaire
from voicetrend_shared.records.results import Result, Total
from voicetrend_shared.records.sessions import Submission
from voicetrend_shared.timeline import causes
from voicetrend_shared.timeline.adherence import Adherence, adherence_at, participation
from voicetrend_shared.timeline.alerts import Reconciliation, reconcile
from voicetrend_shared.timeline.clinical import ClinicalState, Turn, course
from voicetrend_shared.timeline.context import Context
from voicetrend_shared.timeline.history import with_history
from voicetrend_shared.timeline.pairing import anchored_totals
from voicetrend_shared.timeline.severity import Severity, State, session_threshold, severities, unvoted

_TREND = 26


class ClinicalSummary(Record):
    state: ClinicalState = "unknown"
    score: float | None = None
    as_of: datetime | None = None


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
    history: list[Result]
    pending: list[Submission]
    votes: dict[str, Severity]
    turns: list[Turn]
    reconciliation: Reconciliation
    wake_at: datetime | None

    def timeline(self) -> Timeline:
        anchored = anchored_totals(self.history, self.facts.questionnaires, self.context.study.settings.pairing_days)
        sessions: list[ScoredSession | PendingSession] = [
            *(self._scored(result, anchored.get(result.session)) for result in self.history),
            *(PendingSession(session=each.session, recorded_at=each.recorded_at) for each in self.pending),
        ]
        states = {turn.cause.slot: turn.state for turn in self.turns}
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
        severity, vote = self.votes.get(result.session), None
        if severity and result.prediction:
            threshold = session_threshold(self.context.study.settings.voting, result.prediction.threshold)
            vote = "high" if result.prediction.probability >= threshold else "low"
        return ScoredSession(**dict(result), vote=vote, severity=severity and severity.state, anchored_total=anchored)


def timeline_as_of(facts: Facts, context: Context, as_of: datetime) -> Timeline:
    """From what had happened by then. Its alerts are those that the facts call for, without their handling."""
    earlier = replace(
        facts,
        submissions=[each for each in facts.submissions if each.recorded_at <= as_of],
        results={
            key: [each for each in results if each.recorded_at <= as_of] for key, results in facts.results.items()
        },
        questionnaires=[each for each in facts.questionnaires if each.answered_at <= as_of],
        events=[each for each in facts.events if each.at <= as_of],
        alerts=[],
        steps=[],
    )
    return derive(earlier, context, as_of).timeline()


def derive(facts: Facts, context: Context, now: datetime) -> Derived:
    settings = context.study.settings
    history, setups = with_history(facts.results.get(context.scoring.id, []))
    pending = facts.unscored(context.scoring.id)
    votes = list(severities(history, settings.voting))
    turns = list(course(facts, settings.clinical))

    found = [*causes.suicidality(facts), *causes.relapses(turns), *causes.silences(facts, settings.alerts.silent_days)]
    if not pending:
        live = {s.session for s in facts.submissions if context.promotion and s.accepted_at >= context.promotion.at}
        found += causes.poor_recordings(history, settings.alerts.refusals_in_a_row)
        found += causes.high_severities(votes, live)
        for visits in voice_series(history, setups, settings):
            changes = detect(visits, [PRIOR, *context.cohorts], threshold=settings.alerts.change_threshold)
            found += causes.voice_changes(changes, facts)
    reconciliation = reconcile(facts, found, context, now, scored=not pending)

    severity, wakes = votes[-1][1] if votes else unvoted(history, context.scoring.model), [reconciliation.wake_at]
    if severity.as_of:
        stale_at = severity.as_of + timedelta(days=settings.voting.stale_days)
        severity = severity.model_copy(update={"state": "stale"}) if now >= stale_at else severity
        wakes += [stale_at] * (now < stale_at)
    if severity.model and context.model:
        severity = severity.model_copy(update={"validation": context.model.validation(context.study.name)})
    totals = [turn.cause.total for turn in turns if isinstance(turn.cause, Questionnaire)]
    contacts = [each.recorded_at for each in facts.submissions] + [each.answered_at for each in facts.questionnaires]
    adherence, next_visit = adherence_at(facts, settings.visit_days, now)
    usable = sum(result.status == "ok" for result in history)
    summary = Summary(
        participant=facts.participant,
        simulated=context.study.simulated,
        status=participation(facts.events, now),
        last_contact_at=max(contacts, default=None),
        sessions=usable,
        pending=len(pending),
        refused=len(history) - usable,
        questionnaires=len(facts.questionnaires),
        adherence=adherence,
        severity=severity,
        trend=[result.prediction.probability for result, _ in votes[-_TREND:] if result.prediction],
        clinical=ClinicalSummary(state=turns[-1].state, score=totals[-1] if totals else None, as_of=turns[-1].at)
        if turns
        else ClinicalSummary(),
        alerts=reconciliation.alerts,
    )
    by_session = {result.session: each for result, each in votes}
    wake_at = min(filter(None, [*wakes, next_visit]), default=None)
    return Derived(facts, context, summary, history, pending, by_session, turns, reconciliation, wake_at)
