"""From submissions to archived results. Everything here blocks."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial

import torch

from voicetrend_models.audio.decoding import Decoding
from voicetrend_models.inference.engine import Engine
from voicetrend_models.inference.model import Model, assess
from voicetrend_models.speech.analysis import Clip, refusal
from voicetrend_services import metrics
from voicetrend_services.parking import RETRY_S
from voicetrend_services.stores.archive import Archive
from voicetrend_shared.errors import DeviceFull, Gone, InputError
from voicetrend_shared.protocols.prompts import prompt_for
from voicetrend_shared.records.facts import with_language
from voicetrend_shared.records.findings import Flag, Reason
from voicetrend_shared.records.results import Assessment, Result, Scoring
from voicetrend_shared.records.sessions import Submission
from voicetrend_shared.records.studies import Protocol
from voicetrend_shared.voting.sessions import session_result

_MODELS_KEPT = 4


@dataclass
class Scored:
    """`parked` holds, by study and cause, the participants with a session that cannot be scored yet."""

    results: list[Result] = field(default_factory=list)
    parked: dict[tuple[str, str], set[str]] = field(default_factory=lambda: defaultdict(set))


class Scorer:
    def __init__(self, archive: Archive, engine: Engine) -> None:
        self._archive, self._engine = archive, engine
        self.model = lru_cache(_MODELS_KEPT)(self._load)
        self._failed: dict[str, tuple[float, str]] = {}

    def _load(self, model_id: str) -> Model:
        bundle = self._archive.model(model_id)
        return Model(bundle.info, bundle.weights, self._engine.device)

    def score(self, submissions: Sequence[Submission], *, give_up: bool = False) -> Scored:
        """An archived result for each submission under each scoring that its study runs.

        What the archive already has is not scored again, so every delivery of a session gives the same result.
        """
        by_study: dict[str, list[Submission]] = defaultdict(list)
        for submission in self._archive.shelf.map(self._with_language, submissions):
            by_study[submission.study].append(submission)
        scored = Scored()
        for study, own in by_study.items():
            context = self._archive.context(study)
            for scoring in context.scorings:
                stored = self._archive.shelf.map(partial(self._stored, scoring), own)
                scored.results += filter(None, stored)
                if missing := [submission for submission, result in zip(own, stored, strict=True) if not result]:
                    self._try(missing, scoring, context.study.settings, scored, give_up=give_up)
        return scored

    def _with_language(self, submission: Submission) -> Submission:
        events = [] if submission.language else self._archive.events(submission.study, submission.participant)
        return with_language(submission, events)

    def _stored(self, scoring: Scoring, submission: Submission) -> Result | None:
        found = self._archive.get(submission.study, submission.participant, scoring.slot(submission))
        return found if isinstance(found, Result) else None

    def _try(
        self, submissions: list[Submission], scoring: Scoring, protocol: Protocol, scored: Scored, *, give_up: bool
    ) -> None:
        until, cause = self._failed.get(scoring.id, (0, ""))
        try:
            if time.monotonic() >= until:
                scored.results += self._score(submissions, scoring, protocol, give_up=give_up)
                return
        except InputError as error:
            # Bad audio is refused, not raised. This is an encoder, a recogniser or a plug-in that is away.
            # Finding that out can be slow, so it is not asked for again at once.
            self._failed[scoring.id] = time.monotonic() + RETRY_S / 2, (cause := str(error))
        except (DeviceFull, torch.OutOfMemoryError):
            cause = "The GPU is out of memory."
            if len(submissions) > 1:
                for submission in submissions:
                    self._try([submission], scoring, protocol, scored, give_up=give_up)
                return
        scored.parked[submissions[0].study, cause].update(each.participant for each in submissions)

    def _score(
        self, submissions: list[Submission], scoring: Scoring, protocol: Protocol, *, give_up: bool
    ) -> list[Result]:
        model = self.model(scoring.model) if scoring.model else None
        sessions = (self._clips(submission, protocol) for submission in submissions)
        assessed = assess(self._engine, sessions, model=model, recognition=protocol.recognition)
        if give_up:
            assessed = ([refusal(Reason.UNSCORABLE, Decoding())] * len(each.recordings) for each in submissions)

        def keep(found: tuple[Submission, list[Assessment]]) -> Result | None:
            submission, assessments = found
            if model:
                hashes = (recording.audio_sha256 for recording in submission.recordings)
                assessments = list(map(model.held_out, assessments, hashes))
            if any(each.reason == Reason.AUDIO_MISSING for each in assessments):
                assessments = self._from_before(submission, assessments)
            for assessment in assessments:
                metrics.RECORDINGS.labels(assessment.reason or "ok").inc()
                metrics.AUDIO.inc(assessment.duration_s)
            with suppress(Gone):
                return self._archive.put(session_result(submission, scoring, assessments))
            return None

        return list(filter(None, self._archive.shelf.map(keep, zip(submissions, assessed, strict=True))))

    def _from_before(self, submission: Submission, assessments: list[Assessment]) -> list[Assessment]:
        """Where audio has expired, what was measured in it remains, and stays out of this model's vote."""
        earlier = {
            each.task: each for result in reversed(self._archive.results(submission)) for each in result.recordings
        }
        kept = []
        for recording, assessment in zip(submission.recordings, assessments, strict=True):
            if assessment.reason == Reason.AUDIO_MISSING and recording.task in earlier:
                fields = earlier[recording.task].model_dump(include=set(Assessment.model_fields) - {"prediction"})
                assessment = Assessment(**fields).flagged(*[Flag.AUDIO_EXPIRED] * (fields["status"] == "ok"))
            kept.append(assessment)
        return kept

    def _clips(self, submission: Submission, protocol: Protocol) -> list[Clip]:
        return [
            Clip(
                partial(self._archive.audio, submission.study, submission.participant, recording.audio_sha256),
                prompt_for(protocol, recording.task, language=submission.language, text=recording.text),
                recording.turns,
            )
            for recording in submission.recordings
        ]
