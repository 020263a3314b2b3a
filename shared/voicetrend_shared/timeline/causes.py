"""The alerts that a participant's facts call for, whatever has or has not been raised so far.

Each kind takes the facts a stretch at a time, in order.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from voicetrend_shared.change.detector import Change
from voicetrend_shared.change.voice import WATCHED, changes_by_measure
from voicetrend_shared.records.alerts import AlertKind
from voicetrend_shared.records.facts import Facts
from voicetrend_shared.records.findings import REASON_ADVICE, Reason
from voicetrend_shared.records.questionnaires import Event
from voicetrend_shared.records.results import Result
from voicetrend_shared.timeline.clinical import Turn
from voicetrend_shared.timeline.severity import Severity

_RELAPSED = ("provisional_relapse", "relapse")


@dataclass(frozen=True)
class Cause:
    """`source` is the fact behind it. It has `ended` once later facts have settled it."""

    kind: AlertKind
    source: str
    at: datetime
    message: str
    details: dict[str, Any] = field(default_factory=dict)
    ended: bool = False
    model: str | None = None
    is_latest_answer: bool = False


def suicidality(before: Sequence[Cause], new: Facts) -> list[Cause]:
    asked = [(each, each.suicide_answer) for each in new.questionnaires if each.suicide_answer is not None]
    causes = [replace(cause, is_latest_answer=False) if asked else cause for cause in before]
    for questionnaire, answer in asked:
        if questionnaire.scale.is_present(answer):
            cause = Cause(
                "suicidality",
                questionnaire.slot,
                questionnaire.answered_at,
                f"The {questionnaire.scale.label} item on suicide was answered {answer:g}. "
                "Follow the study's safety procedure.",
                {"questionnaire": questionnaire.id, "answer": answer},
                is_latest_answer=questionnaire.answered_at == asked[-1][0].answered_at,
            )
            causes.append(cause)
    return causes


def relapses(before: Sequence[Cause], turns: Sequence[Turn]) -> list[Cause]:
    causes = list(before)
    for turn in turns:
        if turn.state == "remission":
            causes = [cause if cause.ended else replace(cause, ended=True) for cause in causes]
        elif turn.state in _RELAPSED and turn.before not in _RELAPSED:
            details: dict[str, Any] = {"event": turn.cause.id}
            message = "A relapse was recorded from an interview."
            if not isinstance(turn.cause, Event):
                details = {"questionnaire": turn.cause.id, "total": turn.cause.total}
                message = f"After remission, the {turn.cause.scale.label} total rose to {turn.cause.total:g}."
            causes.append(Cause("relapse", turn.cause.slot, turn.at, message, details))
    return causes


@dataclass
class Silence:
    """`since` is the last sign of the participant, if more are expected. `broken` silences began at these times."""

    since: datetime | None = None
    expected: bool = True
    broken: list[datetime] = field(default_factory=list)

    def add(self, new: Facts, silent_days: float) -> None:
        marks: list[tuple[datetime, str]] = [
            *((each.recorded_at, "") for each in new.submissions),
            *((each.answered_at, "") for each in new.questionnaires),
            *((each.at, each.kind) for each in new.events if each.kind not in ("relapse", "language")),
        ]
        for at, status in sorted(marks):
            if self.since and at > self.since + timedelta(days=silent_days):
                self.broken.append(self.since)
            self.expected = status == "active" if status else self.expected
            self.since = at if self.expected else None

    def causes(self, silent_days: float) -> Iterator[Cause]:
        """Includes the one that will start if nothing more arrives."""
        for at in filter(None, [*self.broken, self.since]):
            message = f"Nothing arrived for {silent_days:g} days after {at:%Y-%m-%d}."
            yield Cause(
                "gone_silent", at.isoformat(), at + timedelta(days=silent_days), message, ended=at != self.since
            )


@dataclass
class Refusals:
    """`run` holds the reasons for the latest sessions that were refused in a row, up to the one that is a cause."""

    run: list[Reason] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)

    def add(self, history: Sequence[Result], in_a_row: int) -> None:
        for result in history:
            if result.reason is None:
                if len(self.run) == in_a_row:
                    self.causes[-1] = replace(self.causes[-1], ended=True)
                self.run = []
            elif len(self.run) < in_a_row:
                self.run = [*self.run, result.reason]
                if len(self.run) == in_a_row:
                    message = f"{in_a_row} sessions in a row were refused. {REASON_ADVICE[result.reason]}"
                    details = {"reasons": self.run}
                    self.causes.append(Cause("poor_recordings", result.session, result.recorded_at, message, details))


def high_severities(before: Sequence[Cause], votes: Iterable[tuple[Result, Severity]], live: set[str]) -> list[Cause]:
    """One for each stretch of high votes. Only a session in `live`, which came after its model, starts one."""
    causes = list(before)
    for result, severity in votes:
        running = bool(causes) and not causes[-1].ended
        if severity.state == "low" and running:
            causes[-1] = replace(causes[-1], ended=True)
        elif severity.state == "high" and not running and result.session in live:
            high, count = severity.votes.high, severity.votes.high + severity.votes.low
            message = (
                f"{high} of the last {count} sessions voted high. This is an estimate from speech, "
                "not a diagnosis. Please ask for a questionnaire."
            )
            details = {"session": result.session, "probability": severity.probability}
            source = f"{severity.model}/{result.session}"
            causes.append(Cause("severity_high", source, result.recorded_at, message, details, model=severity.model))
    return causes


def voice_changes(changes: Iterable[Change], last_answer: datetime | None) -> Iterator[Cause]:
    for change in changes:
        moves = changes_by_measure(change.shifts)
        phrases = [
            f"{WATCHED[n].label} {f'{by:+.0%}' if WATCHED[n].falling else f'{by:+.2f}'}" for n, by in moves.items()
        ]
        yield Cause(
            "voice_change",
            change.visit.id,
            change.visit.at,
            f"Since {change.since.at:%Y-%m-%d} the voice has moved from this person's own baseline: "
            f"{', '.join(phrases)}. Please ask for a questionnaire.",
            {"since": change.since.at.isoformat(), "changes": moves, "size_sd": round(change.size_sd, 1)},
            # A questionnaire from the same visit was not an answer to the alert.
            ended=last_answer is not None and last_answer > change.visit.at + timedelta(days=1),
        )
