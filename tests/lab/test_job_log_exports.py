"""The exports that the manual gives, on a real OAR whose jobs are not independent of each other."""

import csv
import re
import time
from pathlib import Path

import pytest

from controller.replay.logs import oar
from controller.replay.logs.reading import read_log
from tests.lab.mariadb import MariaDb
from tests.support import wait_for

MANUAL = Path(__file__).parents[2] / "docs/job-logs.md"


@pytest.fixture
def engine():
    return "oar"


def test_a_reservation_a_container_and_time_sharing(lab, tmp_path):
    def on(node):
        return f"""-p "host='{node}'" -l nodes=1,walltime=0:10"""

    until_told = f'sh -c "until [ -e {lab.folder}/go ]; do sleep 0.2; done"'
    start = time.strftime("%F %T", time.localtime(time.time() + 20))
    reserved = lab.oarsub(f"-r '{start}' {on('node3')}", "sleep 1")
    container = lab.oarsub(f"-t container {on('node2')}", until_told)
    first, second = (lab.oarsub(f"-t 'timesharing=*,*' {on('node1')}", until_told) for _ in range(2))
    wait_for(lambda: lab.ran_on(container))
    inner = lab.oarsub(f"-t inner={container} -l core=1,walltime=0:02", "sleep 1")
    wait_for(lambda: lab.sql(f"SELECT job_id FROM jobs WHERE job_id = {inner} AND stop_time > 0"), 180)
    wait_for(lambda: lab.ran_on(first) and lab.ran_on(second), 120)
    (lab.folder / "go").touch()
    wait_for(lambda: not lab.unfinished(), 180)

    query = re.search(r"```sql\n(.*?);", MANUAL.read_text(), re.DOTALL)[1]
    rows = lab.sql(query if isinstance(lab.database, MariaDb) else query.replace("GROUP_CONCAT", "ARRAY_AGG"))
    with (tmp_path / "table").open("w") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)
    log = read_log(tmp_path / "table")

    def seconds(*jobs):
        own = [row for row in rows if str(row["job_id"]) in jobs]
        return max(row["stop_time"] for row in own) - min(row["start_time"] for row in own)

    assert sorted((job.slots, job.run_s) for job in log.jobs) == sorted(
        (2, seconds(*jobs)) for jobs in ([reserved], [container], [first, second])
    )
    [booked] = (row for row in rows if str(row["job_id"]) == reserved)
    [ready_s] = (job.submitted_epoch_s for job in log.jobs if job.id == reserved)
    assert booked["submission_time"] < ready_s == booked["start_time"]
    assert not any("This export" in note for note in log.notes)

    (tmp_path / "gantt").write_text(lab.run(["sh", "-c", oar.COMMAND]))
    gantt = read_log(tmp_path / "gantt")
    assert container in {job.id for job in gantt.jobs} and any("This export" in note for note in gantt.notes)
