"""How much one user may run at once, by `maxujobs`, `max_u_jobs` and the resource quotas on slots."""

import contextlib
import math
from collections import defaultdict

from controller.gridengine.sge import values
from controller.gridengine.sge.qstat import Request
from controller.gridengine.sge.state import ClusterState
from controller.gridengine.sge.usage import binding_rules, limit_value
from controller.model.launching import UserLimit
from controller.model.snapshot import Snapshot


def user_limit(snapshot: Snapshot, user: str, queue: str | None) -> UserLimit:
    if not isinstance(state := snapshot.detail, ClusterState):
        return UserLimit()
    config = state.config
    written = config.scheduler.get("maxujobs", ""), config.cluster.get("max_u_jobs", "")
    jobs = min(values.count(text) or math.inf for text in written)
    if not config.quota_sets:
        return UserLimit(jobs)
    used, slots = defaultdict[str, float](float), 0.0
    for instance in (own for own in state.listing.queues if queue in (None, own.queue)):
        left = {}
        for rule, share in binding_rules(config, Request(user), "", instance.queue, instance.host):
            with contextlib.suppress(KeyError, ValueError):  # it limits something else, or cannot be read
                left[share] = limit_value(rule.limits["slots"], state.report(instance.host).loads) - used[share]
        taken = max(min([instance.slots, *left.values()]), 0)
        slots += taken
        for share in left:
            used[share] += taken
    return UserLimit(jobs, slots)
