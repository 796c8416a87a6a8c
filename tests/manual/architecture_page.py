"""The state diagram of docs/architecture.md, from the table that the code obeys."""

from controller.allocator.node.moves import MOVES
from tests.manual.pages import DOCS, with_generated

PATH = DOCS / "architecture.md"


def render():
    moves = [f"    {a.__name__} --> {b.__name__}: {move.when}" for a in MOVES for b, move in MOVES[a].items()]
    return with_generated(PATH, ["\n".join(["```mermaid", "stateDiagram-v2", "    [*] --> Up", *moves, "```"])])
