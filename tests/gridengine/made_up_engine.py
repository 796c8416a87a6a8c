"""An engine that gridnap does not know, with the least that `init` and a job's script need of it."""

from controller.gridengine.adapter import Adapter, JobVariables
from controller.gridengine.commands import EngineCommands
from controller.gridengine.protocol import NO_QUEUES, WHOLE_NODE
from controller.gridengine.submitter import Submitter
from controller.model.snapshot import EngineNode, Snapshot


class MadeUp(Adapter):
    status_program = "madeup-nodes"
    cluster_variables = ("MADEUP_SERVER",)
    job_variables = JobVariables(host_file="MADEUP_NODEFILE")
    submitter_class = Submitter

    def __init__(self, cluster, ssh):
        self._commands = EngineCommands(cluster, ssh)

    def read(self):
        names = self._commands.output(self.status_program).decode().split()
        return Snapshot({name: EngineNode(name, WHOLE_NODE, NO_QUEUES, True, False, 4, 0) for name in names}, ())
