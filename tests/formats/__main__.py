"""Writes the fixtures that today's formats lack. It never changes one that is there."""

import json
import sys
import tempfile
from pathlib import Path

from controller.settings.loading import load_settings
from controller.state.store import FORMAT_VERSION
from tests.formats import FOLDER, LEDGER_REVISIONS, learned_name, ledgers, settings_values, state


def write_missing(name, make, *arguments):
    if not (FOLDER / name).exists():
        with tempfile.TemporaryDirectory() as folder:
            (FOLDER / name).write_text(make(Path(folder), *arguments))
        print(f"wrote {name}")


def settings_as_json(_, path):
    return json.dumps(settings_values(load_settings(path)), indent=1) + "\n"


for revision in LEDGER_REVISIONS:
    write_missing(f"ledger-{revision}.sqlite.sql", ledgers.sqlite_dump, revision)
    write_missing(f"ledger-{revision}.mariadb.sql", ledgers.mariadb_dump, revision)
write_missing(f"state-{FORMAT_VERSION}.sql", state.dump)
for word in sys.argv[1:]:
    write_missing(f"state-{FORMAT_VERSION}-{word}.sql", state.dump)
write_missing(learned_name(), state.learned)
for settings in FOLDER.glob("settings-*.toml"):
    write_missing(f"{settings.stem}.json", settings_as_json, settings)
