"""Looks into Redfish's JSON, whatever shape it has."""

from typing import Any

Document = dict[str, Any]


def at(document: object, *keys: str) -> Any:
    """None wherever the document has another shape than it should."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def link_at(document: object, *keys: str) -> str:
    link = at(document, *keys, "@odata.id")
    return link if isinstance(link, str) else ""


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def links_at(document: object, *keys: str) -> list[str]:
    return [link for item in listed(at(document, *keys)) if (link := link_at(item))]
