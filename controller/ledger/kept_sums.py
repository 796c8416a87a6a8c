"""The table `report_sums`: sums of past days and hours. It is only a cache, and may be emptied at any time."""

import base64
import functools
import json
import uuid
from collections.abc import Iterator, Sequence

import numpy as np
import sqlalchemy as sa

from controller.ledger import tables
from controller.ledger.curves import Curves, Floats
from controller.ledger.database import Ledger
from controller.ledger.sums import FIGURES, Kind, NodeKey, NodeSums, RawReader, Stretch, Summed, Sums

FORMAT = 1
STRETCHES_AT_ONCE = 16

_kept = tables.report_sums.c


def stamp_of(curves: Curves, stretch: Stretch) -> str:
    """Only the stretch's own rates count, so a series that grows leaves the earlier days as they are."""
    return f"{FORMAT}:{curves.within(*stretch).digest()}"


def usable(connection: sa.Connection, period: Stretch, curves: Curves) -> list[Stretch]:
    """In order: what lies within the period, and was priced with these rates."""
    if not sa.inspect(connection).has_table(tables.report_sums.name):
        return []
    query = sa.select(_kept.start_s, _kept.end_s, _kept.stamp).order_by(_kept.start_s)
    rows = connection.execute(query.where(_kept.start_s >= period.start_s, _kept.end_s <= period.end_s)).all()
    return [Stretch(*ends) for *ends, stamp in rows if stamp == stamp_of(curves, Stretch(*ends))]


def read(
    connection: sa.Connection, stretches: Sequence[Stretch], curves: Curves, *, with_nodes: bool
) -> Iterator[tuple[Stretch, Summed]]:
    """Leaves out any that has been dropped meanwhile."""
    nodes = _kept.by_node if with_nodes else sa.null()
    query = sa.select(_kept.start_s, _kept.end_s, _kept.stamp, _kept.by_cluster, nodes)
    for at in range(0, len(stretches), STRETCHES_AT_ONCE):
        some = stretches[at : at + STRETCHES_AT_ONCE]
        rows = connection.execute(query.where(_kept.start_s.in_([stretch.start_s for stretch in some]))).all()
        for start_s, end_s, stamp, by_cluster, by_node in rows:
            if (stretch := Stretch(start_s, end_s)) in some and stamp == stamp_of(curves, stretch):
                yield stretch, Summed(_decode_clusters(by_cluster), _decode_nodes(by_node) if by_node else None)


def keep(ledger: Ledger, stretch: Stretch, curves: Curves) -> None:
    """Claims the row first. A late row that comes while we sum drops the claim, and so our stale sums are not kept."""
    claim, table = uuid.uuid4().hex, tables.report_sums
    with ledger.between_writes() as connection:
        connection.execute(table.delete().where(_kept.end_s > stretch.start_s, _kept.start_s < stretch.end_s))
        connection.execute(table.insert().values(**stretch._asdict(), stamp=claim, by_cluster=b"", by_node=b""))
    with ledger.reading() as connection:
        clusters, nodes = RawReader(connection).sum(stretch, curves.within(*stretch))
    values = {"by_cluster": _encode_clusters(clusters), "by_node": _encode_nodes(nodes) if nodes else b""}
    with ledger.between_writes() as connection:
        is_ours = sa.and_(_kept.start_s == stretch.start_s, _kept.stamp == claim)
        connection.execute(table.update().where(is_ours).values(stamp=stamp_of(curves, stretch), **values))


def _encode_clusters(clusters: dict[str, Sums]) -> bytes:
    def plain(sums: Sums) -> list[object]:
        delays = base64.b64encode(b"".join(map(_bytes, sums.delays_s))).decode()
        return [sums.figures.tolist(), list(sums.kinds.items()), delays, sums.users]

    return json.dumps({name: plain(sums) for name, sums in clusters.items()}).encode()


def _decode_clusters(stored: bytes) -> dict[str, Sums]:
    return {
        name: Sums(np.array(figures), {Kind(*k): own for k, own in kinds}, [_floats(base64.b64decode(delays))], users)
        for name, (figures, kinds, delays, users) in json.loads(stored).items()
    }


def _encode_nodes(nodes: NodeSums) -> bytes:
    return json.dumps(nodes.keys).encode() + b"\n" + _bytes(nodes.figures)


def _decode_nodes(stored: bytes) -> NodeSums:
    keys, _, figures = stored.partition(b"\n")
    return NodeSums(_decode_keys(keys), _floats(figures).reshape(-1, len(FIGURES)))


@functools.lru_cache(maxsize=1)  # most days have the nodes of the day before
def _decode_keys(stored: bytes) -> tuple[NodeKey, ...]:
    return tuple((cluster, node) for cluster, node in json.loads(stored))


def _bytes(array: Floats) -> bytes:
    return array.astype("<f8").tobytes()


def _floats(stored: bytes) -> Floats:
    return np.frombuffer(stored, "<f8")
