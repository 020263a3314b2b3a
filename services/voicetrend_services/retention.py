"""Letting go of data: erasing a participant, and expiring audio."""

import asyncio
import time
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from pydantic import Field
from redis.exceptions import ResponseError

from voicetrend_services.backend import Backend, named_in
from voicetrend_services.intake.radar import is_record_of
from voicetrend_services.settings import user_training_cache
from voicetrend_services.stores.archive import Archive
from voicetrend_services.stores.keys import Who
from voicetrend_services.study_data import everyone
from voicetrend_shared.errors import NotFound, Unavailable
from voicetrend_shared.records.base import Record, digest, participant_key

_REWRITE_TIMEOUT_S = 120


class Erased(Record):
    trained_models: list[str] = Field(description="Models that were trained on the participant, and still are")
    remains: list[str] = Field(description="What could not be removed")


async def erase(backend: Backend, who: Who) -> Erased:
    """The tombstone comes first, so whatever is in flight is dropped. After a failure, repeat the whole."""
    await asyncio.to_thread(_erase_files, backend.archive, who)
    await backend.log.forget(participant_key(*who))
    await backend.state.erase(who)
    for grant in await backend.tokens.grants():
        if (grant.study, grant.participant) == who:
            with suppress(NotFound):
                await backend.tokens.revoke(grant.id)
    remains = []
    if not await _rewrite_append_only_file(backend.state.redis):
        remains.append("Redis did not allow a rewrite of its files, so they hold the data until it next writes them.")
    if backend.settings.kafka:
        remains.append("Kafka keeps their messages until each topic's retention ends.")
    models = [info.id for info in backend.archive.models() if digest(who.participant) in info.model.participants]
    return Erased(trained_models=models, remains=remains)


def _erase_files(archive: Archive, who: Who) -> None:
    archive.erase(*who, caches=[user_training_cache()])
    for letter in archive.dead_letters():
        message = archive.dead_message(letter)
        if who == named_in(message) or is_record_of(who.participant, message):
            archive.remove_dead_letter(letter)


async def _rewrite_append_only_file(redis: Any) -> bool:
    deadline = time.monotonic() + _REWRITE_TIMEOUT_S

    async def until_idle() -> dict[str, Any]:
        while (state := await redis.info("persistence"))["aof_rewrite_in_progress"] or state["aof_rewrite_scheduled"]:
            if time.monotonic() > deadline:
                raise Unavailable("Redis is still rewriting its append-only file.")
            await asyncio.sleep(0.05)
        return dict(state)

    try:
        # A rewrite that began before the erasure would keep the data.
        if not (await until_idle())["aof_enabled"]:
            return False
        await redis.bgrewriteaof()
    except ResponseError as error:
        # One that began just now serves as well.
        if "in progress" not in str(error):
            return False
    return bool((await until_idle())["aof_last_bgrewrite_status"] == "ok")


async def expire_audio(backend: Backend) -> bool:
    for study in await asyncio.to_thread(backend.archive.studies):
        if days := study.settings.keep_audio_days:
            await asyncio.to_thread(_expire, backend.archive, study.name, backend.now() - timedelta(days=days))
    return False


def _expire(archive: Archive, study: str, before: datetime) -> None:
    """Audio goes once every session that has it was accepted `before` then, and has been scored."""
    for facts in everyone(archive, study):
        scored = {result.session for results in facts.results.values() for result in results}
        hashes: dict[bool, set[str]] = {True: set(), False: set()}
        for each in facts.submissions:
            hashes[each.accepted_at < before and each.session in scored] |= {r.audio_sha256 for r in each.recordings}
        archive.remove_audio(study, facts.participant, hashes[True] - hashes[False])
