"""All that is known of one participant."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Self

from pydantic import Field, TypeAdapter

from voicetrend_shared.records.alerts import Alert, AlertStep
from voicetrend_shared.records.questionnaires import Event, Questionnaire
from voicetrend_shared.records.results import Result
from voicetrend_shared.records.sessions import Session, Submission

AnyFact = Submission | Result | Questionnaire | Event | Alert | AlertStep
FACT: TypeAdapter[AnyFact] = TypeAdapter(Annotated[AnyFact, Field(discriminator="type")])


def with_language(submission: Submission, events: Iterable[Event]) -> Submission:
    """A session that names no language takes the participant's at that time, or else their first."""
    languages = sorted((event.at, event.language) for event in events if event.language)
    if submission.language or not languages:
        return submission
    _, language = max((each for each in languages if each[0] <= submission.recorded_at), default=languages[0])
    return submission.model_copy(update={"language": language})


def _session_order(session: Session) -> tuple[datetime, str]:
    return session.recorded_at, session.session


@dataclass(frozen=True)
class Facts:
    """Each fact once, in order of time and then id, however they arrived. Results are by scoring id."""

    study: str
    participant: str
    submissions: list[Submission]
    questionnaires: list[Questionnaire]
    events: list[Event]
    alerts: list[Alert]
    steps: list[AlertStep]
    results: Mapping[str, list[Result]] = field(default_factory=dict)

    @classmethod
    def of(cls, study: str, participant: str, facts: Iterable[AnyFact]) -> Self:
        distinct = {fact.slot: fact for fact in facts}.values()
        events = sorted((f for f in distinct if f.type == "event"), key=lambda f: (f.at, f.id))
        submissions = sorted((with_language(f, events) for f in distinct if f.type == "session"), key=_session_order)
        languages = {submission.session: submission.language for submission in submissions}
        results: dict[str, list[Result]] = {}
        for result in sorted((f for f in distinct if f.type == "result"), key=_session_order):
            # One from before the enrolment gave the language no longer counts.
            if result.language == languages.get(result.session, result.language):
                results.setdefault(result.scoring.id, []).append(result)
        return cls(
            study,
            participant,
            submissions,
            sorted((f for f in distinct if f.type == "questionnaire"), key=lambda f: (f.answered_at, f.id)),
            events,
            sorted((f for f in distinct if f.type == "alert"), key=lambda f: (f.at, f.id)),
            sorted((f for f in distinct if f.type == "step"), key=lambda f: (f.alert, f.number)),
            results,
        )

    def during(self, is_within: Callable[[datetime], bool]) -> Self:
        """What happened at those times, without any alerts."""
        return replace(
            self,
            submissions=[each for each in self.submissions if is_within(each.when)],
            results={key: [each for each in own if is_within(each.when)] for key, own in self.results.items()},
            questionnaires=[each for each in self.questionnaires if is_within(each.when)],
            events=[each for each in self.events if is_within(each.when)],
            alerts=[],
            steps=[],
        )

    def unscored(self, scoring_id: str) -> list[Submission]:
        scored = {result.session for result in self.results.get(scoring_id, ())}
        return [submission for submission in self.submissions if submission.session not in scored]
