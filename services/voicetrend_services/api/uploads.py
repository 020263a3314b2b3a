"""The HTTP door. No body is read before its token is checked."""

from asyncio import to_thread
from collections.abc import AsyncGenerator
from typing import Any, TypeVar

from fastapi import APIRouter, Request
from pydantic import BaseModel
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from voicetrend_services import workers
from voicetrend_services.api.access import Backed, Coordinates, Person, Uploads
from voicetrend_services.backend import Backend
from voicetrend_services.intake.accept import accept
from voicetrend_services.stores.tokens import Grant
from voicetrend_shared.errors import InputError, TooLarge, Unavailable
from voicetrend_shared.limits import MAX_RECORDINGS, MAX_SESSION_BYTES
from voicetrend_shared.records.base import Record
from voicetrend_shared.records.questionnaires import Answered, Event, Occurrence, Questionnaire
from voicetrend_shared.records.sessions import Session
from voicetrend_shared.records.studies import Study
from voicetrend_shared.sources.arrivals import Upload

router = APIRouter(prefix="/v1/studies/{study}/participants/{participant}", tags=["uploads"])
Body = TypeVar("Body", bound=BaseModel)

_MAX_JSON_BYTES = 64 * 2**10
_FORM_OVERHEAD_BYTES = 2**20
_FIELDS = ("recorded_at", "language", "device")
_TEXT_PREFIX = "text."
_FORM = {
    "type": "object",
    "required": ["recorded_at"],
    "properties": {name: {"type": "string"} for name in _FIELDS},
    "additionalProperties": {"type": "string", "format": "binary", "description": "One file per task, named for it"},
}


class Accepted(Record):
    id: str
    new: bool


def describes(body: type[BaseModel] | None = None) -> dict[str, Any]:
    content = (
        {"application/json": {"schema": body.model_json_schema()}}
        if body
        else {"multipart/form-data": {"schema": _FORM}}
    )
    return {"requestBody": {"required": True, "content": content}}


async def _limited(request: Request, limit: int) -> AsyncGenerator[bytes, None]:
    too_large, size = TooLarge(f"The request is over its limit of {limit // 2**10:,} KiB."), 0
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    async for chunk in request.stream():
        if (size := size + len(chunk)) > limit:
            raise too_large
        yield chunk


async def small_body(request: Request) -> bytes:
    return b"".join([chunk async for chunk in _limited(request, _MAX_JSON_BYTES)])


async def json_body(request: Request, kind: type[Body]) -> Body:
    return kind.model_validate_json(await small_body(request) or b"{}")


async def _check_study(backend: Backend, grant: Grant, study: str) -> None:
    """An admin's first upload creates the study. For anyone else it must be there."""
    if grant.role == "admin":
        await to_thread(backend.archive.create_study, Study(name=study))
    else:
        await to_thread(backend.archive.study, study)


async def _form(request: Request) -> tuple[dict[str, str], list[Upload]]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InputError("Send multipart/form-data with one file part per task, as in `-F free=@a.m4a`.")
    stream = _limited(request, MAX_SESSION_BYTES + _FORM_OVERHEAD_BYTES)
    limits = {"max_files": MAX_RECORDINGS, "max_fields": MAX_RECORDINGS + len(_FIELDS)}
    try:
        form = await MultiPartParser(request.headers, stream, **limits).parse()
    except (MultiPartException, ValueError) as error:
        raise InputError(f"Cannot read the form: {error}") from error
    try:
        files = [(name, part) for name, part in form.multi_items() if isinstance(part, UploadFile)]
        fields = {name: part for name, part in form.multi_items() if isinstance(part, str) and part}
        uploads = [Upload(name, await file.read(), fields.pop(_TEXT_PREFIX + name, None)) for name, file in files]
    finally:
        await form.close()
    if unknown := fields.keys() - _FIELDS:
        raise InputError(f"{min(unknown)[:40]!r} is not a field. A recording must be a file part: `-F free=@a.m4a`.")
    if not uploads:
        raise InputError("A session needs a file part, named for its task, as in `-F free=@a.m4a`.")
    return fields, uploads


@router.put("/sessions/{id}", status_code=202, openapi_extra=describes())
async def put_session(grant: Uploads, who: Person, id: str, backend: Backed, request: Request) -> Accepted:
    """202 once the session is durable, also for a repeat. 409 for other content under the same id."""
    if await workers.waiting_sessions(backend) >= backend.settings.max_waiting:
        raise Unavailable("Too many sessions are waiting to be scored.")
    fields, uploads = await _form(request)
    session = Session.model_validate({**who._asdict(), "session": id, **fields})
    await _check_study(backend, grant, who.study)
    return Accepted(id=session.session, new=await accept(backend, session, uploads))


@router.put("/questionnaires/{id}", status_code=202, openapi_extra=describes(Answered))
async def put_questionnaire(grant: Uploads, who: Person, id: str, backend: Backed, request: Request) -> Accepted:
    questionnaire = Questionnaire(**who._asdict(), id=id, **dict(await json_body(request, Answered)))
    await _check_study(backend, grant, who.study)
    return Accepted(id=questionnaire.id, new=await accept(backend, questionnaire))


@router.put("/events/{id}", status_code=202, openapi_extra=describes(Occurrence))
async def put_event(grant: Coordinates, who: Person, id: str, backend: Backed, request: Request) -> Accepted:
    """A relapse date from an interview, a language, or a change to active, paused or finished."""
    event = Event(**who._asdict(), id=id, **dict(await json_body(request, Occurrence)))
    await _check_study(backend, grant, who.study)
    return Accepted(id=event.id, new=await accept(backend, event))
