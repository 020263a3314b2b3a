"""The keys in Redis.

Everything here but the tokens can be rebuilt from the archive. `S` is a hash of the study's name.

| Key | |
|---|---|
| `vt:format` | The format version |
| `vt:participant:KEY` | Hash: each fact by its slot, and `snapshot` |
| `vt:participant:KEY:rolled`, `…:added` | Their aggregates, by what they hold under; the slots written since |
| `vt:S:participants`, `vt:S:counters` | The ids in order, and the sums of everyone's counters |
| `vt:S:alerts`, `vt:S:alerts:STATUS`, `vt:S:paging` | Alerts by id, by status and time, and those that page |
| `vt:S:list:FILTER:ORDER`, `vt:S:urgent:STATUS` | Participants and alerts in the dashboard's orders |
| `vt:S:basis` | The settings and models that the snapshots were last queued for |
| `vt:due`, `vt:backlog` | Participants to derive again, by time; those with sessions to score again |
| `vt:parked`, `vt:S:parked-for` | Participants whose sessions cannot be scored yet, by when to retry; the cause |
| `vt:outbox` | Changed alerts that are not yet in the archive and on the log |
"""

import json
from typing import NamedTuple, Self

from voicetrend_shared.records.base import digest, participant_key

FORMAT_KEY, DUE, BACKLOG, PARKED, OUTBOX = "vt:format", "vt:due", "vt:backlog", "vt:parked", "vt:outbox"
SNAPSHOT = "snapshot"


class Who(NamedTuple):
    study: str
    participant: str

    @property
    def key(self) -> str:
        return f"vt:participant:{participant_key(*self)}"

    @property
    def rolled_key(self) -> str:
        return f"{self.key}:rolled"

    @property
    def added_key(self) -> str:
        return f"{self.key}:added"

    @property
    def member(self) -> str:
        return json.dumps(self)

    @classmethod
    def of(cls, member: bytes) -> Self:
        return cls(*json.loads(member))


def study_key(study: str, name: str) -> str:
    return f"vt:{digest(study)}:{name}"
