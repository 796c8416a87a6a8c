"""What is wrong with a series, in words for the admin."""

from controller.text import LineError


class SeriesError(LineError):
    """`setting` is what to add to the series' table to mend it."""

    def __init__(self, line: int | None, problem: str, setting: str = "") -> None:
        super().__init__(line, problem)
        self.setting = setting
