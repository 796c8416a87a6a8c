"""The routes of /api/v1/ that give orders. `access.guard` has let only admins this far."""

from typing import Annotated, TypeVar

import flask
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from controller.daemon.ordering import MAX_NOTE_CHARACTERS, give_order
from controller.errors import UsageError
from controller.model.orders import Verb
from controller.settings.values import as_list
from controller.webstatus import access, query
from controller.webstatus.site import site

MAX_BODY_BYTES = 2 << 20

blueprint = flask.Blueprint("controls", __name__, url_prefix="/api/v1")


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class NodeOrder(Body):
    nodes: Annotated[list[str], Field(min_length=1), BeforeValidator(as_list, json_schema_input_type=str | list[str])]
    reason: str = Field("", max_length=MAX_NOTE_CHARACTERS)


class Resume(Body):
    cluster: str = ""


class Pause(Resume):
    all: bool = False


SomeBody = TypeVar("SomeBody", bound=Body)


def read_body(kind: type[SomeBody]) -> SomeBody:
    query.allow_only()
    flask.request.max_content_length = MAX_BODY_BYTES
    try:
        return kind.model_validate_json(flask.request.get_data().strip() or b"{}")
    except ValidationError as error:
        fault = error.errors()[0]
        raise UsageError(f"{'.'.join(map(str, fault['loc']))[:80] or 'the body'}: {fault['msg']}") from None


def _order(verb: Verb, **words: str) -> ResponseReturnValue:
    reply = give_order(site().daemon, verb, access.caller(site().daemon).logged, words)
    site().present.forget()
    return reply


@blueprint.post("/<any(wake, sleep, hold, unhold):verb>")
def order_nodes(verb: str) -> ResponseReturnValue:
    body = read_body(NodeOrder)
    return _order(Verb(verb), nodes=",".join(body.nodes), note=body.reason)


@blueprint.post("/pause")
def pause() -> ResponseReturnValue:
    body = read_body(Pause)
    return _order(Verb.PAUSE_ALL if body.all else Verb.PAUSE, cluster=body.cluster)


@blueprint.post("/resume")
def resume() -> ResponseReturnValue:
    return _order(Verb.RESUME, cluster=read_body(Resume).cluster)
