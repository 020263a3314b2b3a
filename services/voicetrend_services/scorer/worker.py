"""The scorer. It holds no state, so it scales by adding workers."""

import asyncio
import logging

from voicetrend_models.inference.engine import Engine
from voicetrend_services import metrics, workers
from voicetrend_services.backend import Backend
from voicetrend_services.logs.base import Delivery, patiently
from voicetrend_services.parking import park
from voicetrend_services.scorer.attempts import attempting, schedule
from voicetrend_services.scorer.scoring import Scorer
from voicetrend_shared.records.sessions import Submission

_BATCH = {"cpu": 256, "cuda": 1024}
logger = logging.getLogger(__name__)


async def run(backend: Backend) -> None:
    settings, archive = backend.settings, backend.archive
    with Engine(
        device=settings.device,
        batch_s=settings.batch_s,
        observe=lambda stage, seconds: metrics.STAGE.labels(stage).observe(seconds),
        on_batch=metrics.BATCH.observe,
    ) as engine:
        scorer = Scorer(archive, engine)

        async def warm_up() -> None:
            if (default := archive.deployment().default) and default.model:
                scorer.model(default.model)

        await patiently(warm_up)

        async def handle(deliveries: list[Delivery]) -> None:
            submissions = await backend.held("sessions", deliveries, Submission)
            for batch, give_up in await schedule(backend.state.redis, submissions):
                async with attempting(backend.state.redis, batch, give_up=give_up):
                    scored = await asyncio.to_thread(scorer.score, batch, give_up=give_up)
                    await backend.publish("results", scored.results)
                for (study, cause), participants in scored.parked.items():
                    logger.warning("Sessions of the study %r must wait. %s", study, cause)
                    await park(backend, study, participants, cause)

        await workers.work(backend, "scorer", handle, batch=_BATCH[engine.device.type])
