"""The clinical state. Questionnaires and interviews set it; speech never does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from voicetrend_shared.records.base import Record
from voicetrend_shared.records.facts import Facts
from voicetrend_shared.records.questionnaires import Event, Questionnaire
from voicetrend_shared.records.studies import Clinical

ClinicalState = Literal["unknown", "symptomatic", "remission", "provisional_relapse", "relapse"]


class ClinicalSummary(Record):
    state: ClinicalState = "unknown"
    score: float | None = None
    as_of: datetime | None = None


@dataclass(frozen=True)
class Turn:
    """The state after a total or an interview."""

    at: datetime
    cause: Questionnaire | Event
    before: ClinicalState
    state: ClinicalState


def course(facts: Facts, clinical: Clinical, state: ClinicalState = "unknown") -> Iterator[Turn]:
    causes: list[tuple[datetime, Questionnaire | Event]] = [
        *((q.answered_at, q) for q in facts.questionnaires if q.instrument.startswith(clinical.instrument)),
        *((event.at, event) for event in facts.events if event.kind == "relapse"),
    ]
    seen = set()
    for at, cause in sorted(causes, key=lambda each: each[0]):
        if isinstance(cause, Event):
            before, state = state, "relapse"
        # The same answers under a second id must not confirm their own relapse.
        elif cause.total is not None and (at, cause.total) not in seen:
            seen.add((at, cause.total))
            before, state = state, _after(state, cause.total, *clinical.cuts)
        else:
            continue
        yield Turn(at, cause, before, state)


def summed_up(before: ClinicalSummary, turns: Sequence[Turn]) -> ClinicalSummary:
    totals = [before.score, *(turn.cause.total for turn in turns if isinstance(turn.cause, Questionnaire))]
    return ClinicalSummary(state=turns[-1].state, score=totals[-1], as_of=turns[-1].at) if turns else before


def _after(state: ClinicalState, total: float, remission_below: float, relapse_from: float) -> ClinicalState:
    if total < remission_below:
        return "remission"
    if state == "remission":
        return "provisional_relapse" if total >= relapse_from else "remission"
    if state == "provisional_relapse":
        return "relapse" if total >= relapse_from else "remission"
    return "symptomatic" if state == "unknown" else state
