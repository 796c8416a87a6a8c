"""Open spans at steady watts. Each goes on to its run's last checkpoint, whatever its row in `node_spans` says.

So a checkpoint costs the same at any size. The part that the row lacks is the span's tail, which every reader must add.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from controller.ledger import tables
from controller.ledger.tables import Values, upsert
from controller.model.history import JOULES_PER_KWH

_span, _steady, _checkpoint = tables.node_spans.c, tables.steady_spans.c, tables.checkpoints.c
_KEY = "session_id", "cluster", "number"
_REPLACED = "session_id", "number"
_SHARED = "state", "watts", "saved_watts", "unconfirmed", "default_watts", "source", "baseline"
_WITH_CHECKPOINTS = tables.steady_spans.join(
    tables.checkpoints, sa.and_(_checkpoint.session_id == _steady.session_id, _checkpoint.cluster == _steady.cluster)
)

# With the columns of `node_spans`. The +0 keeps the database from beginning with that table's index.
TAILS = (
    sa.select(*(_steady[name] for name in (*_KEY, "node")), *(_span[name] for name in _SHARED))
    .add_columns((_span.end_s + 0).label("start_s"), _checkpoint.end_s)
    .select_from(_WITH_CHECKPOINTS.join(tables.node_spans, sa.and_(*(_span[name] == _steady[name] for name in _KEY))))
    .where(_checkpoint.end_s > _span.end_s + 0)
    .subquery("tails")
)
# `node_spans` with the tails added. A query by time alone would read all of it.
WHOLE_SPANS = sa.table("current_spans", *(sa.column(own.name, own.type) for own in _span if own.computed is None))


def are_kept(connection: sa.Connection) -> bool:
    """Not in a ledger that no daemon has migrated yet."""
    return sa.inspect(connection).has_table(tables.checkpoints.name)


def whole_spans(connection: sa.Connection) -> sa.TableClause:
    return WHOLE_SPANS if are_kept(connection) else tables.node_spans


def ends_s(connection: sa.Connection) -> dict[tuple[str, str], float]:
    """By cluster and node."""
    query = sa.select(_steady.cluster, _steady.node, _checkpoint.end_s).select_from(_WITH_CHECKPOINTS)
    rows = connection.execute(query) if are_kept(connection) else ()
    return {(cluster, node): end_s for cluster, node, end_s in rows}


def note(connection: sa.Connection, session_id: int, spans: Sequence[Values]) -> None:
    """A node's later span ends its earlier one, even if the row that would have ended that was lost."""
    _write_tails_of_other_runs(connection, session_id)
    latest = {(span["cluster"], span["node"]): span for span in spans}.values()
    if ended := [{"cluster": span["cluster"], "node": span["node"]} for span in latest if not span.get("is_steady")]:
        is_its = _steady.cluster == sa.bindparam("cluster"), _steady.node == sa.bindparam("node")
        connection.execute(tables.steady_spans.delete().where(*is_its), ended)
    if steady := [{name: span[name] for name in (*_KEY, "node")} for span in latest if span.get("is_steady")]:
        upsert(connection, tables.steady_spans, steady, lambda new, *_: {name: new[name] for name in _REPLACED})


def _write_tails_of_other_runs(connection: sa.Connection, session_id: int) -> None:
    """A run that has crashed leaves them, and ours is about to take its nodes over."""
    if tails := connection.execute(sa.select(TAILS).where(TAILS.c.session_id != session_id)).mappings().all():
        end_s = sa.bindparam("its_end_s", type_=sa.Double)
        kwh_per_watt = (end_s - _span.start_s) / JOULES_PER_KWH
        update = tables.node_spans.update().where(*(_span[name] == sa.bindparam(f"its_{name}") for name in _KEY))
        connection.execute(
            update.values(end_s=end_s, used_kwh=_span.watts * kwh_per_watt, saved_kwh=_span.saved_watts * kwh_per_watt),
            [{f"its_{name}": tail[name] for name in (*_KEY, "end_s")} for tail in tails],
        )
