"""Check a deployment, and say what to mend."""

import time
from contextlib import suppress

from redis.exceptions import ResponseError

from voicetrend_services import workers
from voicetrend_services.backend import Backend
from voicetrend_services.parking import parked_for
from voicetrend_shared.records.base import Record


class Finding(Record):
    check: str
    ok: bool
    remedy: str | None


async def examine(backend: Backend) -> list[Finding]:
    archive, config = backend.archive, {}
    with suppress(ResponseError):  # A hosted Redis may not show its configuration.
        config = await backend.state.redis.config_get("maxmemory-policy", "appendonly")
    failing, parked = [], []
    for context in await backend.contexts():
        name = context.study.name
        if context.model and context.model.validation(name) == "does_not_beat_chance":
            failing.append(name)
        if cause := await parked_for(backend.state, name):
            parked.append(f"In {name}: {cause}")
    missing, stalled = await workers.missing(backend), await workers.stalled(backend)
    checks = {
        **archive.shelf.checks(),
        "Redis evicts nothing": (config.get("maxmemory-policy") == "noeviction", "Set maxmemory-policy to noeviction."),
        "Redis writes to disk": (config.get("appendonly") == "yes", "Set appendonly to yes."),
        "The log answers": (bool(await workers.lags(backend)), "Check Kafka and VOICETREND_KAFKA."),
        "Every role has a worker": (not missing, f"Start: {', '.join(missing)}."),
        "No worker has stalled": (set(stalled) <= set(missing), f"Read the log of: {', '.join(stalled)}."),
        "Every study can be scored": (not parked, " ".join(parked)),
        "No message was set aside": (not archive.dead_letter_count(), "See `voicetrend dead-letters list`."),
        "No failed model serves": (not failing, f"Run `voicetrend model rollback` for: {', '.join(failing)}."),
    }
    if backend.settings.radar_kafka:
        unread_s = time.time() - await workers.last_progress(backend, "radar")
        checks["RADAR-base is being read"] = (unread_s < workers.STALLED_S, "Read the log of: intake.")
    return [Finding(check=check, ok=ok, remedy=None if ok else remedy) for check, (ok, remedy) in checks.items()]
