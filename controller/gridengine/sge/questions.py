"""Asks `qconf` the same questions again and again, with one call for them all while no answer has changed."""

from controller.gridengine.sge.commands import Commands, shown_by_qconf
from controller.runner.local import Result

MAX_WORDS = 400  # of a question that is joined to others, so that all fit one command line


class Questions:
    """One round of `qconf -s...`. Every answer is what qmaster says in this round."""

    def __init__(self, commands: Commands, earlier: "Questions | None" = None) -> None:
        self._commands = commands
        self._answers: dict[tuple[str, ...], Result] = {}
        self._confirmed = earlier._answers if earlier and earlier._is_still_true() else {}

    def run(self, *arguments: str) -> Result:
        result = self._confirmed.get(arguments) or self._commands.run("qconf", *arguments)
        if len(arguments) <= MAX_WORDS:
            self._answers[arguments] = result
        return result

    def qconf(self, *arguments: str) -> str:
        return shown_by_qconf(self.run(*arguments), arguments[0])

    def _is_still_true(self) -> bool:
        """qconf prints one answer after the other, with nothing between them by which to tell what has changed."""
        answers = self._answers.values()
        if len(answers) < 2:
            return False
        now = self._commands.run("qconf", *(word for question in self._answers for word in question))
        return (now.stdout, now.stderr) == (b"".join(a.stdout for a in answers), b"".join(a.stderr for a in answers))
