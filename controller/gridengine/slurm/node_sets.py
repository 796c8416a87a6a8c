"""The NodeSets of slurm.conf, which no command of Slurm's shows."""

import posixpath
import re
import shlex
from collections.abc import Mapping

from controller.gridengine.slurm.commands import Commands

MAX_FILES = 100

NodeSets = Mapping[str, Mapping[str, str]]  # by name: its `nodes` and its `feature`


def read_node_sets(commands: Commands, path: str, cluster_name: str) -> NodeSets | None:
    """None if that file, or one that it includes, cannot be read."""
    node_sets, files = {}, [path]
    for file in files:
        shown = commands.shell('cat -- "$1"', file)
        if shown.status or len(files) > MAX_FILES:
            return None
        text = re.sub(r"\\[ \t\r]*\n", "", re.sub(r"(?<!\\)#.*", "", shown.text))
        for included in re.findall(r"(?im)^[ \t]*include[ \t]+([^\s*]+)(?!\S)", text):  # Slurm skips one with a *
            files.append(posixpath.join(posixpath.dirname(path), included.replace("%c", cluster_name)))
        for line in re.findall(r"(?im)^[ \t]*NodeSet[ \t]*=.*", text):
            try:
                pairs = (word.split("=", 1) for word in shlex.split(re.sub(r"\s*=\s*", "=", line)))
                values = {key.lower(): value for key, value in pairs}
            except ValueError:
                return None
            node_sets[values["nodeset"]] = values
    return node_sets
