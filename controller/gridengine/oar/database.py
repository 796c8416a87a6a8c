"""Reads OAR 3 from its database, since none of its commands tells where or when a job is planned."""

from collections.abc import Iterable

from controller.errors import GridnapError
from controller.gridengine.commands import succeeded
from controller.gridengine.oar.commands import Commands
from controller.gridengine.oar.output import GanttEntry, ListedJob, Resource, parse_gantt, parse_jobs
from controller.gridengine.unreadable import Skipped

# oar.conf is read as OAR 3 reads it. The password goes from there to psql's environment, and nowhere else.
_PSQL = r"""file=${OARCONFFILE:-/etc/oar/oar.conf}
[ -r "$file" ] || { echo "this user cannot read $file" >&2; exit 1; }
setting() {
    sed -n "s/#.*//; s/[\"']*[[:space:]]*\$//; s/^[[:space:]]*$1[[:space:]]*=[[:space:]]*[\"']*//p" "$file" | tail -n 1
}
PGHOST=$(setting DB_HOSTNAME) PGPORT=$(setting DB_PORT) PGDATABASE=$(setting DB_BASE_NAME)
PGUSER=$(setting DB_BASE_LOGIN) PGPASSWORD=$(setting DB_BASE_PASSWD) PGCLIENTENCODING=UTF8
[ -n "$PGHOST" ] || { echo "$file has no DB_HOSTNAME" >&2; exit 1; }
export PGHOST PGPORT PGDATABASE PGUSER PGPASSWORD PGCLIENTENCODING
exec psql -X --no-password --quiet --no-align --tuples-only --field-separator-zero --command "$1"
"""
# One statement sees one moment. It gives what OAR 2's `oarstat -J -g` and `oarstat -J -f` do.
_QUERY = """SET TRANSACTION READ ONLY;
WITH shown AS (SELECT EXISTS (SELECT FROM gantt_jobs_predictions_visu) AS is_filled),
-- After each round OAR empties the plan that it shows, and then copies its working plan there.
plans AS (
    SELECT moldable_job_id AS moldable_id, start_time, resource_id
    FROM gantt_jobs_predictions_visu JOIN gantt_jobs_resources_visu USING (moldable_job_id)
    UNION ALL SELECT moldable_job_id, start_time, resource_id
    FROM gantt_jobs_predictions JOIN gantt_jobs_resources USING (moldable_job_id), shown WHERE NOT is_filled
),
unended AS (
    SELECT * FROM jobs WHERE state NOT IN ('Terminated', 'Error')
    AND job_id IN (SELECT moldable_job_id FROM moldable_job_descriptions WHERE moldable_index = 'CURRENT')
),
uses AS (
    SELECT job_id, a.moldable_job_id AS moldable_id, start_time, resource_id, true AS is_assigned
    FROM unended JOIN assigned_resources a ON a.moldable_job_id = assigned_moldable_job
    UNION ALL SELECT job_id, moldable_id, plans.start_time, resource_id, false
    FROM plans JOIN moldable_job_descriptions USING (moldable_id) JOIN unended ON job_id = moldable_job_id
    WHERE NOT EXISTS (SELECT FROM assigned_resources a WHERE a.moldable_job_id = assigned_moldable_job)
),
places AS (
    SELECT job_id, moldable_id, start_time, is_assigned,
        array_agg(resource_id) AS ids, array_agg(DISTINCT network_address) AS hosts
    FROM uses JOIN resources USING (resource_id) GROUP BY job_id, moldable_id, start_time, is_assigned
)
SELECT json_build_object(
    'resources', (SELECT coalesce(json_agg(resources.* ORDER BY resource_id), '[]') FROM resources),
    'jobs', coalesce(json_object_agg(job_id, json_build_object(
        'job_name', job_name, 'user', job_user, 'state', state, 'start_time', places.start_time,
        'walltime', moldable_walltime, 'network_address', hosts, 'resource_id', ids
    )) FILTER (WHERE ids IS NOT NULL), '{}')
), coalesce(json_object_agg(job_id, json_build_object(
    'Job_Id', job_id, 'name', job_name, 'owner', job_user, 'queue', queue_name, 'state', state,
    'reservation', reservation, 'submissionTime', submission_time, 'message', message, 'properties', properties,
    'walltime', moldable_walltime,
    'assigned_network_address', CASE WHEN is_assigned THEN hosts ELSE '{}' END,
    'assigned_resources', CASE WHEN is_assigned THEN ids ELSE '{}' END,
    -- OAR 3 accepts deploy=standby and its like, but starts no job on a sleeper.
    'types', ARRAY(SELECT replace(type, '=standby', '') FROM job_types t WHERE t.job_id = unended.job_id),
    'dependencies', ARRAY(SELECT job_id_required FROM job_dependencies d WHERE d.job_id = unended.job_id),
    'wanted_resources', (
        SELECT string_agg(concat('{', res_group_property, '}/', res_job_resource_type, '=', res_job_value), '')
        FROM job_resource_groups JOIN job_resource_descriptions ON res_job_group_id = res_group_id
        WHERE res_group_moldable_id = moldable_id
    )
)), '{}')
FROM unended LEFT JOIN places USING (job_id) LEFT JOIN moldable_job_descriptions USING (moldable_id)"""


def query_database(commands: Commands) -> bytes:
    return succeeded(commands.shell(_PSQL, _QUERY), "psql").stdout


def parse_answer(
    answer: bytes, skipped: Skipped, resources: Iterable[Resource] = (), jobs: Iterable[ListedJob] = ()
) -> tuple[list[Resource], list[ListedJob], dict[str, GanttEntry]]:
    """`resources` and `jobs` are those of the last reading."""
    plan, _, listing = answer.partition(b"\0")
    if not listing or listing.isspace():
        raise GridnapError("the answer of psql is cut")
    listed = parse_jobs(listing, earlier=jobs)  # an unreadable one would hide its nodes
    found, gantt = parse_gantt(plan, skipped, resources)
    return found, listed, gantt
