"""The rolling vote of a participant's sessions."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from voicetrend_shared.records.base import Record
from voicetrend_shared.records.bundles import Validation
from voicetrend_shared.records.findings import Flag
from voicetrend_shared.records.results import Result
from voicetrend_shared.records.studies import Voting
from voicetrend_shared.timeline.history import is_repeat
from voicetrend_shared.voting.tally import Tally, vote

State = Literal["no_model", "insufficient_data", "low", "high", "indeterminate", "stale"]


class Votes(Record):
    high: int = 0
    low: int = 0


class Severity(Record):
    state: State
    probability: float | None = Field(None, description="The mean over the sessions that voted")
    threshold: float | None = Field(None, description="A session at or above this voted high")
    votes: Votes = Votes()
    as_of: datetime | None = Field(None, description="When the latest scored session was recorded")
    model: str | None = None
    validation: Validation | None = Field(None, description="How the model did on people it had not heard")


def severities(history: Sequence[Result], voting: Voting) -> Iterator[tuple[Result, Severity]]:
    """The severity after each session that votes. `history` is in order and has its flags."""
    voters: list[tuple[datetime, float]] = []
    for result in history:
        if result.prediction is None or is_repeat(result):
            continue
        voters = [*voters, (result.recorded_at, result.prediction.probability)][-voting.sessions :]
        ages = electorate([at for at, _ in voters], voting)
        severity = Severity(state="insufficient_data", as_of=result.recorded_at, model=result.prediction.model)
        if len(ages) >= voting.min_sessions:
            counted = tally([p for _, p in voters[-len(ages) :]], ages, voting, threshold=result.prediction.threshold)
            severity = Severity(
                state=counted.verdict,
                probability=counted.probability,
                threshold=counted.threshold,
                votes=Votes(high=counted.high, low=counted.low),
                as_of=severity.as_of,
                model=severity.model,
            )
        yield result, severity


def unvoted(history: Sequence[Result], model: str | None) -> Severity:
    """The severity where no session has voted."""
    flags = [set(each.flags) for result in history for each in result.recordings if each.status == "ok"]
    uncovered = flags and all(each & {Flag.TASK_NOT_COVERED, Flag.LANGUAGE_NOT_COVERED} for each in flags)
    return (
        Severity(state="no_model") if model is None or uncovered else Severity(state="insufficient_data", model=model)
    )


def electorate(times: Sequence[datetime], voting: Voting) -> list[float]:
    """Of sessions at these rising `times`, the last few vote. Gives their ages in days."""
    ages = [(times[-1] - at) / timedelta(days=1) for at in times[-voting.sessions :]]
    return [age for age in ages if age <= voting.window_days]


def session_threshold(voting: Voting, of_model: float) -> float:
    return of_model if voting.session_threshold is None else voting.session_threshold


def tally(probabilities: Sequence[float], ages: Sequence[float], voting: Voting, *, threshold: float) -> Tally:
    """The vote of one participant's sessions under a study's settings. `threshold` is the model's."""
    return vote(
        probabilities,
        threshold=session_threshold(voting, threshold),
        method=voting.method,
        weights=[0.5 ** (age / voting.half_life_days) for age in ages] if voting.method == "recency" else None,
        vote_share=voting.vote_share,
    )
