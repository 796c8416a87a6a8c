"""`gridnap inspect`, for tests that expect every file to be read."""

from controller.gridengine.registry import inspect_saved_output


def inspected(paths):
    errors = []
    found = inspect_saved_output(paths, errors.append)
    if errors:
        raise errors[0]
    return found
