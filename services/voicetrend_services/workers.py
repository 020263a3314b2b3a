"""What the intake worker, the scorer and the tracker share: consuming patiently, and showing signs of life."""

import asyncio
import secrets
import time
from contextlib import suppress
from functools import partial
from typing import Literal

from voicetrend_services.backend import Backend
from voicetrend_services.logs.base import TRANSIENT, Delivery, Handler, patiently, together
from voicetrend_services.logs.topics import Topic

Worker = Literal["intake", "scorer", "tracker"]
TOPICS: dict[Worker, Topic] = {"intake": "intake", "scorer": "sessions", "tracker": "results"}
_BEAT_S, _MISSING_S = 2, 15
_LAG_TIMEOUT_S = 3
STALLED_S = 1200
_PROGRESS, _LAG = "vt:progress", "vt:lag"


def _alive_key(role: Worker) -> str:
    return f"vt:workers:{role}"


async def work(backend: Backend, role: Worker, handle: Handler, *, batch: int) -> None:
    """The order of effects is in `handle`: store, publish, and only then let the log mark the batch done."""
    redis, name, ready = backend.state.redis, secrets.token_hex(8), asyncio.Event()

    async def handle_and_note(deliveries: list[Delivery]) -> None:
        await patiently(lambda: handle(deliveries))
        await note_progress(backend, role)

    async def beat() -> None:
        await ready.wait()
        await note_progress(backend, role)
        await together(show_life(), show_lag())

    async def show_lag() -> None:
        while True:
            lag = await patiently(lambda: backend.log.lag(TOPICS[role]))
            await patiently(partial(redis.hset, _LAG, role, lag))
            if not lag:
                await note_progress(backend, role)
            await asyncio.sleep(_BEAT_S)

    async def show_life() -> None:
        while True:
            await patiently(lambda: redis.zadd(_alive_key(role), {name: time.time()}))
            await patiently(lambda: redis.zremrangebyscore(_alive_key(role), 0, time.time() - _MISSING_S))
            await asyncio.sleep(_BEAT_S)

    await together(backend.log.consume(TOPICS[role], handle_and_note, batch=batch, on_ready=ready.set), beat())


async def note_progress(backend: Backend, role: Worker | Literal["radar"]) -> None:
    await patiently(lambda: backend.state.redis.hset(_PROGRESS, role, time.time()))


def roles(backend: Backend) -> list[Worker]:
    """Without Kafka or RADAR-base, an intake worker would have nothing to read."""
    return [role for role in TOPICS if backend.settings.kafka or backend.settings.radar_kafka or role != "intake"]


async def alive(backend: Backend, role: Worker) -> int:
    return int(await backend.state.redis.zcount(_alive_key(role), time.time() - _MISSING_S, "+inf"))


async def missing(backend: Backend) -> list[Worker]:
    return [role for role in roles(backend) if not await alive(backend, role)]


async def stalled(backend: Backend) -> list[Worker]:
    """The roles that have had work for a long time, and have finished none."""
    return [role for role in roles(backend) if time.time() - await last_progress(backend, role) > STALLED_S]


async def waiting_sessions(backend: Backend) -> int:
    """As a scorer last saw it, which costs an upload less than asking the log."""
    return int(await backend.state.redis.hget(_LAG, "scorer") or 0)


async def lags(backend: Backend) -> dict[Worker, int]:
    """Empty while the log does not answer, since participants' alerts must still be seen then."""
    with suppress(*TRANSIENT):
        async with asyncio.timeout(_LAG_TIMEOUT_S):
            return {role: await patiently(partial(backend.log.lag, TOPICS[role])) for role in roles(backend)}
    return {}


async def last_progress(backend: Backend, role: Worker | Literal["radar"]) -> float:
    return float(await backend.state.redis.hget(_PROGRESS, role) or 0)


async def forget_workers(backend: Backend) -> None:
    await backend.state.redis.delete(*map(_alive_key, TOPICS))
