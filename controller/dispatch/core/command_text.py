"""A command as its node is to run it."""

from controller.dispatch.core.board import Run
from controller.model.launching import CommandText


def text_of(run: Run, number: int) -> CommandText:
    graph, task = run.graph, run.task
    command = graph.command(number)
    environment = {"PULI_USER": run.owner, "PULI_ALLOCATED_MEMORY": str(task.spec.memory_mb)}
    for node in reversed(list(task.lineage())):
        environment |= node.spec.environment
    environment |= command.environment or {}
    environment |= {"PULI_COMMAND_ID": str(number), "PULI_TASK_ID": str(graph.id + task.index)}
    environment |= {"PULI_TASK_NAME": task.spec.name, "GRIDNAP_ATTEMPT": str(graph.commands[number].failures + 1)}
    frames = command.start, command.end
    return CommandText(command.line, *frames, command.timeout_s, run.record.directory, environment, task.spec.cores)
