"""Who may call what."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from voicetrend_services.backend import Backend
from voicetrend_services.stores.keys import Who
from voicetrend_services.stores.tokens import Grant, Role
from voicetrend_shared.errors import InputError, NotFound
from voicetrend_shared.records.base import canonical_name, digest
from voicetrend_shared.records.facts import Facts
from voicetrend_shared.records.sessions import Submission
from voicetrend_shared.timeline.context import Context

COOKIE = "voicetrend"
_SCOPES = {"study", "participant"}
_UPLOADS_AN_HOUR = 120
_REFRESH_NOTED_S = 300


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


def checked_name(text: str, what: str) -> str:
    try:
        return canonical_name(text)
    except ValueError as error:
        raise InputError(f"The {what}'s id {error}.") from error


def session_named(facts: Facts, text: str) -> Submission:
    name = checked_name(text, "session")
    for submission in facts.submissions:
        if submission.session == name:
            return submission
    raise NotFound(f"This participant has no session {name!r}.")


Backed = Annotated[Backend, Depends(_backend)]
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def check_origin(request: Request) -> None:
    """A browser sends our cookie along with a form from another port of the same site, too."""
    origin, host = request.headers.get("origin"), request.headers.get("host")
    site = request.headers.get("sec-fetch-site") or ("same-origin" if urlsplit(origin or "").netloc == host else "")
    if site != "same-origin":
        raise HTTPException(403, "This must come from the dashboard's own pages.")


async def _authenticate(request: Request, backend: Backed, bearer: _Bearer) -> Grant:
    grant = None
    if bearer:
        grant = await backend.tokens.check(bearer.credentials, backend.now())
    elif COOKIE in request.cookies:
        if request.method != "GET":
            check_origin(request)
        grant = await backend.tokens.signed_in(request.cookies[COOKIE], backend.now())
    if grant is None:
        raise HTTPException(401, "Send a valid token as `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})
    return grant


def _allowing(*roles: Role, audited: bool = False) -> Callable[..., Awaitable[Grant]]:
    async def check(request: Request, backend: Backed, grant: Annotated[Grant, Depends(_authenticate)]) -> Grant:
        if grant.role not in ("admin", *roles):
            raise HTTPException(403, f"A token with the role {grant.role} cannot do this.")
        named = {what: checked_name(request.path_params[what], what) for what in request.path_params.keys() & _SCOPES}
        for what, name in named.items():
            if getattr(grant, what) not in (None, name):
                raise HTTPException(403, f"This token is for another {what}.")
        if grant.role == "participant" and request.method == "PUT":
            await _limit_rate(backend, grant)
        if audited:
            await _audit(backend, grant, request, named)
        return grant

    return check


async def _limit_rate(backend: Backend, grant: Grant) -> None:
    """A participant's link is the token that is most likely to go astray."""
    key = f"vt:uploads:{grant.id}"
    async with backend.state.redis.pipeline() as pipe:
        count, _, left_s = await pipe.incr(key).expire(key, 3600, nx=True).ttl(key).execute()
    if count > _UPLOADS_AN_HOUR:
        raise HTTPException(
            429, f"A participant can send {_UPLOADS_AN_HOUR} uploads an hour.", {"Retry-After": str(left_s)}
        )


async def _audit(backend: Backend, grant: Grant, request: Request, named: dict[str, str]) -> None:
    """A page that keeps itself up to date is noted once every few minutes."""
    action = request.scope["endpoint"].__name__
    seen = f"vt:audited:{digest(grant.id, request.url.path)}"
    if not request.headers.get("x-refresh") or await backend.state.redis.set(seen, 1, nx=True, ex=_REFRESH_NOTED_S):
        await to_thread(backend.archive.audit, action, by=grant.name, token=grant.id, at=backend.now(), **named)


Uploads = Annotated[Grant, Depends(_allowing("uploader", "participant", "coordinator"))]
Reads = Annotated[Grant, Depends(_allowing("viewer", "coordinator", audited=True))]
Administers = Annotated[Grant, Depends(_allowing(audited=True))]
Coordinates = Annotated[Grant, Depends(_allowing("coordinator"))]


async def _who(study: str, participant: str, backend: Backed) -> Who:
    who = Who(checked_name(study, "study"), checked_name(participant, "participant"))
    await to_thread(backend.archive.check_not_erased, *who)
    return who


async def _context(study: str, backend: Backed) -> Context:
    return await backend.context(checked_name(study, "study"))


# A route takes its grant before these, so that nobody learns what exists without a token.
Person = Annotated[Who, Depends(_who)]
InStudy = Annotated[Context, Depends(_context)]
