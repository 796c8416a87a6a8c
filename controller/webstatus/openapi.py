"""The API's OpenAPI description, made from the routes. The tests hold every answer to it."""

from collections import defaultdict
from collections.abc import Iterator

from controller import __version__
from controller.webstatus import routes  # noqa: F401 (importing it declares them)
from controller.webstatus.routing import ROUTES, Route, route
from controller.webstatus.schemas import SCHEMAS, TEXT, Schema, ref

_ABOUT = (
    "Later versions may add routes, fields and state names. Names that end in `_s` are seconds, since the epoch where "
    "they are times. Reading needs a token only if the settings say so; a change always needs one."
)
_ABOUT_ID = "12 for a graph, a group or a task; 12.3 for a graph's command."
_ERRORS = {
    400: "A bad parameter or body",
    401: "No valid token",
    403: "The caller may not do or see this, or the request came from another site or under a foreign name",
    404: "No such thing",
    413: "The body is too large",
    503: "The daemon or the ledger cannot answer now",
}


@route("GET /api/v1/", right=None)
@route("GET /api/v1/openapi.json", "This description", right=None)
def describe_api() -> Schema:
    paths: Schema = defaultdict(dict)
    for own in ROUTES.values():
        if own.summary:
            paths[own.path.removeprefix("/api/v1")][own.method.lower()] = _operation(own)
    return {
        "openapi": "3.1.0",
        "info": {"title": "gridnap", "version": __version__, "description": _ABOUT},
        "servers": [{"url": "."}],
        "security": [{}, {"token": []}],
        "paths": dict(paths),
        "components": {"schemas": SCHEMAS, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(own: Route) -> Schema:
    operation: Schema = {"summary": own.summary, "parameters": list(_parameters(own)), "responses": _responses(own)}
    if own.method == "POST" or own.right == "work":
        operation["security"] = [{"token": []}]
    if own.body:
        schema = own.body.model_json_schema()
        operation["requestBody"] = {"required": "required" in schema, "content": _json(schema)}
    elif own.answer == "Submitted":
        operation["requestBody"] = {"required": True, "content": _json({"type": "object"}) | {"application/toml": {}}}
    return operation


def _parameters(own: Route) -> Iterator[Schema]:
    for name, about in ("name", {}), ("id", {"description": _ABOUT_ID}):
        if f"{{{name}}}" in own.path:
            yield {"name": name, "in": "path", "required": True, "schema": TEXT, **about}
    for name, schema in own.query.model_json_schema()["properties"].items():
        del schema["title"]
        if not schema["default"]:  # it stands for a parameter that is left out
            del schema["default"]
        about = {"description": schema.pop("description")} if "description" in schema else {}
        yield {"name": name, "in": "query", "schema": schema, **about}


def _responses(own: Route) -> Schema:
    content = _json(ref(own.answer) if own.answer else {"type": "object"})
    if own.answer == "Report":
        content |= {f"text/{kind}": {"schema": TEXT} for kind in ("csv", "html", "plain")}
    is_change, has_subject = own.method == "POST", "{" in own.path
    is_possible = {
        400: is_change or has_subject or own.query.model_fields,
        404: has_subject or own.right == "work",
        413: is_change,
    }
    codes = [code for code in _ERRORS if own.answer and is_possible.get(code, True)]
    errors = {str(code): {"description": _ERRORS[code], "content": _json(ref("Error"))} for code in codes}
    return {"200": {"description": "Done", "content": content}, **errors}


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
