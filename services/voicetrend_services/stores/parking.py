"""Sessions that a scorer cannot do yet leave the log, so that they hold up nobody else, and are sent again later."""

import time
from collections.abc import Collection

from voicetrend_services.stores.keys import BACKLOG, PARKED, Who, study_key
from voicetrend_services.stores.state import State

RETRY_S = 30


async def park(state: State, study: str, participants: Collection[str], reason: str) -> None:
    async with state.redis.pipeline() as pipe:
        pipe.zadd(PARKED, {Who(study, name).member: time.time() + RETRY_S for name in participants})
        await pipe.set(study_key(study, "parked-for"), reason, ex=4 * RETRY_S).execute()


async def release_parked(state: State) -> None:
    if members := await state.redis.zrangebyscore(PARKED, 0, time.time()):
        async with state.redis.pipeline() as pipe:
            await pipe.sadd(BACKLOG, *members).zrem(PARKED, *members).execute()


async def parked_for(state: State, study: str) -> str | None:
    """Why sessions of the study were parked lately, if any were."""
    reason = await state.redis.get(study_key(study, "parked-for"))
    return reason.decode() if reason else None
