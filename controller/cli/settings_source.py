"""The settings as they were read, in a form that another process or version can take up."""

from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from controller.errors import UsageError
from controller.settings.file import locate, read_toml
from controller.settings.loading import load_settings
from controller.settings.schema import Settings


class SettingsSource(NamedTuple):
    path: Path
    document: dict[str, Any]
    forces_dry_run: bool

    @classmethod
    def read(cls, given: Path | None, *, forces_dry_run: bool) -> Self:
        return cls(locate(given), read_toml(locate(given)), forces_dry_run)

    def settings(self) -> Settings:
        document = self.document | ({"dry_run": True} if self.forces_dry_run else {})
        try:
            return Settings.model_validate(document, context={"path": self.path})
        except ValidationError:
            load_settings(self.path)  # which words the faults
            raise UsageError(f"{self.path}: the file or gridnap has changed since it was read; restart") from None
