"""Our own way to close a host, which leaves `qmod -d` to the admin: a load threshold on a consumable.

Every queue raises its alarm where the consumable is 0, and a host is closed by giving it that value. A threshold whose
complex or value is missing raises the alarm on every host, so the thresholds are added last and removed first.
"""

import threading
from collections.abc import Mapping

from controller.errors import GridnapError
from controller.gridengine.commands import batches
from controller.gridengine.sge import qconf, values
from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.qhost import GLOBAL
from controller.gridengine.sge.qstat import SWITCH

DEFINITION = f"{SWITCH} {SWITCH} INT <= YES YES 0 0"  # Grid Engine demands that it be requestable
NAMES_IN_ONE_CALL = 300
_PLENTY = 1_000_000_000  # a job that used all of it would close every host
# qconf takes complexes only from a regular file, and only all of them at once.
_EDIT_COMPLEXES = """
all=$("$1" -sc) && file=$(mktemp) || exit
printf '%s\\n' "$all" | grep -v "^$2[[:space:]]" >"$file" && echo "$3" >>"$file" && "$1" -Mc "$file"
status=$?; rm -f "$file"; exit $status
"""


def places(queues: Mapping[str, qconf.Table], *, with_threshold: bool) -> list[str]:
    """As qconf names them: a queue, or its override for a host or a host group, which replaces the queue's list."""
    return [
        queue + (where and f"@{where}")
        for queue, table in queues.items()
        for where, written in qconf.by_place(table.get("load_thresholds", "")).items()
        if (SWITCH in qconf.assignments(written)) == with_threshold
    ]


def is_as_defined(complex_: qconf.Complex | None, definition: str) -> bool:
    return complex_ in qconf.parse_complexes(definition).values()


def with_all_columns(definition: str, shown: str) -> str:
    """Univa and Altair have further columns. What `qconf -sc` shows for `slots` there suits any consumable."""
    rows = {columns[0]: columns for line in shown.splitlines() if (columns := line.split())}
    own, headings = definition.split(), dict(enumerate(rows.get("#name", ())))
    further = list(enumerate(rows.get("slots", ())))[len(own) :]
    return " ".join([*own, *("0" if headings.get(place) == "affinity" else value for place, value in further)])


class Switch:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._lock = threading.Lock()

    def close(self, host: str) -> None:
        self._change_host("-mattr", host, f"{SWITCH}=0")

    def open(self, host: str) -> None:
        self.remove_value(SWITCH, host)

    def remove_value(self, name: str, host: str) -> None:
        """It is no failure to lack the right, or the complex, where there is nothing to remove."""
        try:
            self._change_host("-dattr", host, f"{name}=0")
        except GridnapError:
            if name in self._values_of(host):
                raise

    def install(self, *, is_used_up: bool = False) -> bool:
        """Adds whatever is missing. True if anything was."""
        with self._lock:
            if (complex_ := self.complexes().get(SWITCH)) is None:
                self.define_complex(SWITCH, DEFINITION)
            elif not is_as_defined(complex_, DEFINITION):
                raise GridnapError(f"the complex {SWITCH} is not as gridnap defines it, which is `{DEFINITION}`")
            capacity = values.number_or_zero(self._values_of(GLOBAL).get(SWITCH, "0"))
            if needs_value := is_used_up or not capacity:
                self._set_capacity(min(max(1000 * capacity, _PLENTY), 1e100))  # more than any array of that job takes
            missing = self._places(with_threshold=False)
            self._change_thresholds("-aattr", missing)
            return needs_value or bool(missing)

    def uninstall(self) -> None:
        """No host may be closed."""
        with self._lock:
            self._change_thresholds("-dattr", self._places(with_threshold=True))
            if left := self._places(with_threshold=True):
                raise GridnapError(f"{', '.join(left[:5])} still has the threshold")
            self.remove_value(SWITCH, GLOBAL)
            try:
                self.define_complex(SWITCH, "")
            except GridnapError:  # a queue may have gained the threshold meanwhile, as a copy of another
                self._set_capacity(_PLENTY)
                raise

    def complexes(self) -> Mapping[str, qconf.Complex]:
        return qconf.parse_complexes(self._commands.qconf("-sc"))

    def define_complex(self, name: str, definition: str) -> None:
        """An empty definition removes it."""
        row = definition and with_all_columns(definition, self._commands.qconf("-sc"))
        result = self._commands.shell(_EDIT_COMPLEXES, self._commands.locate("qconf"), name, row)
        if (name in self.complexes()) != bool(definition):
            raise GridnapError(f"qconf -Mc failed with {result.complaint}")

    def _set_capacity(self, amount: float) -> None:
        self._change_host("-mattr", GLOBAL, f"{SWITCH}={amount:.0f}")

    def _values_of(self, host: str) -> Mapping[str, str]:
        return qconf.complex_values(qconf.parse_table(self._commands.qconf("-se", host)))

    def _places(self, *, with_threshold: bool) -> list[str]:
        return places(qconf.read_queues(self._commands.qconf), with_threshold=with_threshold)

    def _change_thresholds(self, flag: str, listed: list[str]) -> None:
        for batch in batches(listed, NAMES_IN_ONE_CALL):
            self._commands.output("qconf", flag, "queue", "load_thresholds", f"{SWITCH}=0", *batch)

    def _change_host(self, flag: str, host: str, assignment: str) -> None:
        self._commands.output("qconf", flag, "exechost", "complex_values", assignment, host)
