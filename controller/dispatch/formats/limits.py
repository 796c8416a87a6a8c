"""How much one submission may hold."""

from dataclasses import dataclass

from controller.errors import UsageError

CONTENT_BYTES = 64 * 2**20
TOML_BYTES = 8 * 2**20  # its parser is some thirty times slower than JSON's
COMMANDS = 200_000
NODES = 200_000
DEPTH = 64
DEPENDENCIES = 1_000_000
FRAMES_PER_COMMAND = 1_000_000
NAME_CHARACTERS = 200
LINE_BYTES = 100_000
RESOLVED_CHARACTERS = 128 * 2**20
PARAMETERS = 100
PARAMETER_VALUES = 400_000
EXCLUSIONS = 1000
RESOURCES = 100
ROW_FILE_BYTES = 4 * 2**20  # they travel in the request


class TooLargeError(UsageError):
    """Ends the reading at once, where other faults are gathered."""

    def __init__(self, limit: int, what: str) -> None:
        super().__init__(f"more than the limit of {limit:,} {what}")


@dataclass(slots=True)
class Budget:
    """Spent before the thing is built, since a small file can ask for a great deal."""

    commands: int = 0
    characters: int = 0
    dependencies: int = 0

    def spend(self, commands: int = 0, characters: int = 0, dependencies: int = 0) -> None:
        self.commands += commands
        self.characters += characters
        self.dependencies += dependencies
        if self.commands > COMMANDS:
            raise TooLargeError(COMMANDS, "commands in one submission")
        if self.characters > RESOLVED_CHARACTERS:
            raise TooLargeError(RESOLVED_CHARACTERS, "characters, once each command has all that it inherits")
        if self.dependencies > DEPENDENCIES:
            raise TooLargeError(DEPENDENCIES, "dependencies in one submission")
