"""Each route is declared once, for Flask and for the OpenAPI description, and its view's signature says what it reads.

Keyword-only parameters are the query, and `body` is a pydantic model. Others are in the path, or fixed by the route.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Literal, NamedTuple, TypeVar

import flask
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, BeforeValidator, Field, ValidationError, create_model

from controller.errors import UsageError
from controller.model.api import Api, Document, Right

MAX_TEXT_CHARACTERS = 255
MAX_BODY_BYTES = 2 << 20
_LARGEST_NUMBER = 10**15

View = TypeVar("View", bound=Callable[..., ResponseReturnValue])


class Route(NamedTuple):
    method: str
    path: str  # with its variable parts in braces
    view: Callable[..., ResponseReturnValue]
    right: Right | None  # that it needs; None if it holds no data
    summary: str  # empty if the description leaves it out
    answer: str  # the name of its schema
    fixed: Document
    query: type[BaseModel]
    body: type[BaseModel] | None

    def serve(self, **from_path: str) -> ResponseReturnValue:
        query = _read_query(self.query) if self.query.model_fields or self.method == "POST" else {}
        body = {"body": _read_body(self.body)} if self.body else {}
        return self.view(**from_path, **self.fixed, **query, **body)


ROUTES: dict[str, Route] = {}  # by method and path, which is also Flask's name for it


def route(
    name: str, summary: str = "", answer: str = "", right: Right | None = "read", **fixed: object
) -> Callable[[View], View]:
    def register(view: View) -> View:
        (method, path), parameters = name.split(), inspect.signature(view).parameters.values()
        fields: Document = {
            own.name: (own.annotation, own.default) for own in parameters if own.kind is own.KEYWORD_ONLY
        }
        body = inspect.get_annotations(view).get("body")
        ROUTES[name] = Route(method, path, view, right, summary, answer, fixed, create_model("Query", **fields), body)
        return view

    return register


def api() -> Api:
    own: Api = flask.current_app.extensions["gridnap"]
    return own


def bearer_secret(authorization: str) -> str:
    scheme, _, secret = authorization.strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def secret() -> str:
    return bearer_secret(flask.request.headers.get("Authorization", ""))


def one_of(choices: Iterable[str]) -> BeforeValidator:
    listed = tuple(map(str, choices))

    def check(text: str) -> str:
        if text.lower() not in listed:
            raise ValueError(f"{text.lower()!r} is not one of {', '.join(listed)}")
        return text.lower()

    return BeforeValidator(check, json_schema_input_type=Literal[listed])


def whole_number(least: int = 0, most: int | None = None) -> BeforeValidator:
    def check(text: str) -> str:
        if not (text.isascii() and text.isdecimal() and least <= int(text) <= (most or _LARGEST_NUMBER)):
            raise ValueError(f"{text!r} is not a whole number from {least} to {most or _LARGEST_NUMBER}")
        return text

    return BeforeValidator(check, json_schema_input_type=Annotated[int, Field(ge=least, le=most)])


def _read_query(model: type[BaseModel]) -> Document:
    # A misspelled filter would otherwise pass for one that matches everything.
    if unknown := [name for name in flask.request.args if name not in model.model_fields]:
        raise UsageError(f"{unknown[0][:40]}: no such parameter; this takes {', '.join(model.model_fields) or 'none'}")
    given = {name: text.strip() for name, text in flask.request.args.items() if text.strip()}
    for name, text in given.items():
        if len(text) > MAX_TEXT_CHARACTERS or "\0" in text:
            raise UsageError(f"{name}: give plain text of at most {MAX_TEXT_CHARACTERS} characters")
    try:
        return dict(model.model_validate(given))
    except ValidationError as error:
        fault = error.errors()[0]
        raise UsageError(f"{fault['loc'][0]}: {fault['msg'].removeprefix('Value error, ')}") from None


def _read_body(model: type[BaseModel]) -> BaseModel:
    flask.request.max_content_length = MAX_BODY_BYTES
    try:
        return model.model_validate_json(flask.request.get_data().strip() or b"{}")
    except ValidationError as error:
        fault = error.errors()[0]
        raise UsageError(f"{'.'.join(map(str, fault['loc']))[:80] or 'the body'}: {fault['msg']}") from None
