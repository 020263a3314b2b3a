"""A participant's rolling aggregates: all that their summary needs of the facts before some time.

A summary is made by rolling these over every fact. Stored part of the way, they give the same summary from the
later facts alone, so an update costs the same however long the history is.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from voicetrend_shared.change.detector import Watch
from voicetrend_shared.change.voice import PRIOR, voice_series
from voicetrend_shared.records.alerts import AlertKind
from voicetrend_shared.records.base import digest
from voicetrend_shared.records.facts import AnyFact, Facts
from voicetrend_shared.records.results import Result
from voicetrend_shared.records.sessions import Session
from voicetrend_shared.timeline import causes
from voicetrend_shared.timeline.adherence import Attendance
from voicetrend_shared.timeline.causes import Cause, Refusals, Silence
from voicetrend_shared.timeline.clinical import ClinicalSummary, Turn, course, summed_up
from voicetrend_shared.timeline.context import Context
from voicetrend_shared.timeline.counters import Counts
from voicetrend_shared.timeline.history import Heard, with_history
from voicetrend_shared.timeline.severity import Poll, Severity

# Raise this with any change to what rolling does. Stored aggregates are then made afresh.
_VERSION = 1
_START, END = datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
# The latest few sessions are left out of what is stored, since late uploads mostly land among them.
_LEFT_OUT, _WORTH_STORING = 4, 8


@dataclass(frozen=True)
class Stretch:
    """What one roll went over."""

    history: list[Result]
    votes: dict[str, Severity]
    turns: list[Turn]


@dataclass
class Aggregates:
    until: datetime = _START
    heard: Heard = field(default_factory=Heard)
    poll: Poll = field(default_factory=Poll)
    clinical: ClinicalSummary = field(default_factory=ClinicalSummary)
    attendance: Attendance = field(default_factory=Attendance)
    counts: Counts = field(default_factory=Counts)
    silence: Silence = field(default_factory=Silence)
    refusals: Refusals = field(default_factory=Refusals)
    watches: dict[str, Watch] = field(default_factory=dict)
    raised: dict[AlertKind, list[Cause]] = field(default_factory=dict)

    def roll(self, facts: Facts, context: Context, until: datetime) -> Stretch:
        """Take in the facts up to `until`. They must hold each one that this `needs`."""
        settings, new = context.study.settings, facts.during(lambda at: self.until <= at < until)
        history, setups = with_history(new.results.get(context.scoring.id, []), self.heard)
        votes = self.poll.add(history, settings.voting)
        turns = list(course(new, settings.clinical, self.clinical.state))
        live = {s.session for s in new.submissions if context.promotion and s.accepted_at >= context.promotion.at}

        self.until, self.clinical = until, summed_up(self.clinical, turns)
        self.attendance.add(new, settings.visit_days)
        self.counts.add(new, history, facts.questionnaires, context)
        self.silence.add(new, settings.alerts.silent_days)
        self.refusals.add(history, settings.alerts.refusals_in_a_row)
        self.raised = {
            "suicidality": causes.suicidality(self.raised.get("suicidality", []), new),
            "relapse": causes.relapses(self.raised.get("relapse", []), turns),
            "severity_high": causes.high_severities(self.raised.get("severity_high", []), votes, live),
        }
        for name, visits in voice_series(history, setups, settings).items():
            self.watches.setdefault(name, Watch()).visits += visits
        return Stretch(history, {result.session: severity for result, severity in votes}, turns)

    def settle(self, facts: Facts, context: Context) -> bool:
        """Roll as far as is worth storing. Returns whether that is anywhere."""
        times = [each.recorded_at for each in facts.submissions if each.recorded_at >= self.until]
        unscored = [each.recorded_at for scoring in context.scorings for each in facts.unscored(scoring.id)]
        if len(times) < _LEFT_OUT + _WORTH_STORING:
            return False
        until = min([times[-_LEFT_OUT], times[-1] - _reach(context), *unscored])
        if until < times[_WORTH_STORING]:
            return False
        self.roll(facts, context, until)
        for watch in self.watches.values():
            watch.settle([PRIOR, *context.cohorts], context.study.settings.alerts.change_threshold)
        return True

    def needs(self, fact: AnyFact, context: Context) -> bool:
        """Whether rolling on, or settling alerts, reads this fact. Sessions are paired with earlier questionnaires."""
        if fact.type == "questionnaire":
            return fact.when >= self.until - _reach(context)
        return not isinstance(fact, Session) or fact.when >= self.until

    def admits(self, fact: AnyFact, context: Context) -> bool:
        """Whether these would be the same had the fact been there when they were rolled."""
        if fact.type == "questionnaire":
            return fact.when >= self.until + _reach(context)
        return fact.type != "event" and self.needs(fact, context)

    def causes(self, context: Context, *, scored: bool) -> list[Cause]:
        """Those from speech only once every session is `scored`."""
        settings = context.study.settings.alerts
        found = [*self.raised["suicidality"], *self.raised["relapse"], *self.silence.causes(settings.silent_days)]
        if scored:
            found += [*self.refusals.causes, *self.raised["severity_high"]]
            for watch in self.watches.values():
                changes = watch.changes([PRIOR, *context.cohorts], settings.change_threshold)
                found += causes.voice_changes(changes, self.attendance.last_answer)
        return found


def rolled_under(context: Context) -> str:
    """Stored aggregates hold for as long as this stays the same."""
    return digest(_VERSION, context.basis, context.promotion and context.promotion.at.isoformat())


def _reach(context: Context) -> timedelta:
    return timedelta(days=context.study.settings.pairing_days)
