"""A made-up Grid Engine cluster of any size, as the text that its commands would print."""

import io
import itertools
import re

from controller.gridengine.sge.commands import Commands
from controller.runner.local import Result
from tests.support import FIXTURES

SLOTS = 16
USERS = 20
_IDLE = FIXTURES / "sge/idle"
_UNUSED = "JAT_prio JAT_ntix JB_nurg JB_urg JB_rrcontr JB_wtcontr JB_dlcontr tickets JB_override_tickets JB_jobshare"
_UNUSED += " otickets ftickets stickets JAT_share"


def _resource(name, value):
    return f'<hard_request name="{name}" resource_contribution="0.000000">{value}</hard_request>'


# With the users, these make 200 shapes. Each has its slots and its XML.
REQUESTS = [
    (1, ""),
    (1, _resource("h_rt", 3600)),
    (1, _resource("h_vmem", "4G")),
    (1, _resource("h_vmem", "2G") + _resource("h_rt", 600)),
    (1, _resource("gpu", 1)),
    (1, _resource("lic", 1)),
    (1, _resource("rack", "r3")),
    (1, "<hard_req_queue>all.q@@gpu</hard_req_queue>"),
    (8, '<requested_pe name="smp">8</requested_pe>'),
    (64, '<requested_pe name="fill">64</requested_pe>'),
]
# Requests that tell apart hosts which are set up alike
BY_NAME_OR_LOAD = [
    *REQUESTS[:2],
    *REQUESTS[-2:],
    (1, _resource("hostname", "node00007")),
    (1, _resource("hostname", "node*1")),
    (1, _resource("hostname", "!node00003")),
    (1, "<hard_req_queue>all.q@node00012</hard_req_queue>"),
    (1, _resource("mem_free", "8G")),
    (1, _resource("mem_free", "20G") + _resource("h_rt", 600)),
]
SERIAL = REQUESTS[:4]
BY_FREE_MEMORY = [(slots, xml.replace("h_vmem", "mem_free")) for slots, xml in REQUESTS]
_WHOLE_NODE = SLOTS, f'<requested_pe name="smp">{SLOTS}</requested_pe><granted_pe name="smp">{SLOTS}</granted_pe>'
_ALARM = "<load-alarm-reason>\talarm hc:gridnap_open=0.000000 load-threshold=0</load-alarm-reason>"


def _job(number, user, slots, request, state):
    time_tag = "JAT_start_time" if state == "r" else "JB_submission_time"
    fields = {"JB_job_number": number, **dict.fromkeys(_UNUSED.split(), f"0.{number:05}"), "JB_name": f"job{number}"}
    fields |= {"JB_owner": f"user{user}", "JB_project": "", "JB_department": "defaultdepartment", "state": state}
    fields |= {time_tag: f"2026-03-01T08:{number // 60 % 60:02}:{number % 60:02}", "slots": slots}
    fields |= {"full_job_name": f"job{number}"}
    lines = [f"      <{tag}>{value}</{tag}>\n" for tag, value in fields.items()]
    lines += [f"      {request}\n      <binding>NONE</binding>\n"]
    return f'    <job_list state="{"running" if state == "r" else "pending"}">\n{"".join(lines)}    </job_list>\n'


class LargeCluster(Commands):
    """Every tenth node has GPUs. Busy nodes come first; the others sleep.

    A busy node is full with one job, unless it has about `jobs_per_node` serial ones, each with `memory` of its 64G.
    With `has_sizes`, sleepers have 16, 32 or 64 slots. With `consumes_mem_free`, that takes the place of `h_vmem`,
    and a job that asks for none takes 1G.
    """

    def __init__(
        self,
        node_count,
        job_count,
        busy_share,
        slots_per_user=None,
        *,
        requests=REQUESTS,
        jobs_per_node=0,
        memory="1G",
        has_sizes=False,
        consumes_mem_free=False,
    ):
        self.names = [f"node{number:05}" for number in range(node_count)]
        self.sleepers = self.names[int(busy_share * node_count) :]
        self.calls = []
        self._numbers = itertools.count(1)
        self._shapes = itertools.cycle(itertools.product(range(USERS), requests))
        self._jobs_per_node, self._memory, self._has_sizes = jobs_per_node, memory, has_sizes
        self._memory_name = "mem_free" if consumes_mem_free else "h_vmem"
        self.closed = set()
        self._running = [self._start(number) for number in range(node_count - len(self.sleepers))]
        self._waiting = [self._submit() for _ in range(job_count)]
        self._readings = 0
        self._print()
        self.objects = self._configuration(slots_per_user)

    def move_on(self, chance, share=0.01):
        """That share of the waiting jobs and of the running ones go, and as many come. Every load changes."""
        leaving = set(chance.sample(range(len(self._waiting)), int(share * len(self._waiting))))
        self._waiting = [job for place, job in enumerate(self._waiting) if place not in leaving]
        self._waiting += [self._submit() for _ in leaving]
        for number in chance.sample(range(len(self._running)), int(share * len(self._running))):
            self._running[number] = self._start(number)
        self._readings += 1
        self._print()

    def _submit(self):
        user, request = next(self._shapes)
        return next(self._numbers), user, *request, "qw"

    def _start(self, host_number):
        if not self._jobs_per_node:
            return [(next(self._numbers), host_number % USERS, *_WHOLE_NODE, "r")]
        numbers = itertools.islice(self._numbers, self._jobs_per_node + host_number % 5 - 2)
        request = _resource(self._memory_name, self._memory)
        return [(number, number // 3 % USERS, 1, request, "r") for number in numbers]

    def _print(self):
        self.listing = self.hosts = b""  # so that two listings are never held at once
        queues, hosts = zip(*map(self._host, range(len(self.names))), strict=True)
        listing = io.BytesIO()
        listing.write(f"<?xml version='1.0'?>\n<job_info><queue_info>{''.join(queues)}</queue_info><job_info>".encode())
        listing.writelines(_job(*job).encode() for job in self._waiting)
        listing.write(b"</job_info></job_info>")
        self.listing = listing.getvalue()
        self.hosts = f"<?xml version='1.0'?>\n<qhost>{''.join(hosts)}</qhost>".encode()

    _HOST_XML = re.search(r" <host name='node1'>.*?</host>\n", (_IDLE / "qhost.xml").read_text(), re.DOTALL)[0]
    _HOST_XML = re.sub(r" <queue name='(?!all.q')[^']*'>.*?</queue>\n", "", _HOST_XML, flags=re.DOTALL)

    def _host(self, number):
        name, jobs = self.names[number], self._running[number] if number < len(self._running) else []
        letters = "a" * (name in self.closed) + "u" * (not jobs)
        rest = (letters and f"<state>{letters}</state>") + _ALARM * (name in self.closed)
        rest += "".join(_job(*job) for job in jobs)
        total = SLOTS << number % 3 if self._has_sizes and not jobs else SLOTS
        slots = f"<slots_used>{sum(job[2] for job in jobs)}</slots_used><slots_total>{total}</slots_total>"
        queue = f"<Queue-List><name>all.q@{name}</name><qtype>BIP</qtype>{slots}{rest}</Queue-List>\n"
        host = self._HOST_XML.replace("node1", name).replace("2.365234", f"2.{number + self._readings:06}")
        free = f"{12 + (number * 7919 + self._readings) % 11000 / 1000:.3f}G"
        return queue, re.sub(r"(name='mem_free'[^>]*>)[^<]*", rf"\g<1>{free}", host)

    def _configuration(self, slots_per_user):
        def saved(*names):
            return "".join((_IDLE / f"{name}.txt").read_text() for name in names)

        memory, complexes = self._memory_name, saved("sc")
        if memory == "mem_free":
            complexes = re.sub(r"(?m)^mem_free .*", "mem_free mf MEMORY <= YES YES 1G 0", complexes)
        hosts = (
            f"hostname {name}\ncomplex_values {memory}=64G,rack=r{number % 25}{',gpu=4' * (number % 10 == 0)}\n"
            for number, name in enumerate(self.names)
        )
        groups = {"@allhosts": self.names, "@gpu": self.names[::10]}
        slots = f"slots {SLOTS}"
        if self._has_sizes:
            first = len(self._running)
            groups |= {f"@size{n}": self.names[first + (n - first) % 3 :: 3] for n in (1, 2)}
            slots += f",[@size1={2 * SLOTS}],[@size2={4 * SLOTS}]"
        quota = f"{{\nname users\nenabled TRUE\nlimit users {{*}} to slots={slots_per_user}\n}}\n"
        return {
            "-sc": complexes,
            "-sconf": saved("sconf"),
            "-ssconf": saved("ssconf"),
            "-sq": re.sub(r"(?m)^slots .*", slots, saved("sq-all")),
            "-sp": saved("sp-fill", "sp-smp").replace("999", "9999999"),
            "-se": saved("se-global").replace("lic=1", "lic=50") + "".join(hosts),
            "-shgrp": "".join(f"group_name {name}\nhostlist {' '.join(own)}\n" for name, own in groups.items()),
            "-srqs": quota if slots_per_user else "",
            "-su": "",
        }

    def shell(self, script, *arguments):
        return Result(1, b"", b"")

    def run(self, program, *arguments, timeout_s=None):
        self.calls.append((program, *arguments[:2]))
        if program == "qconf":
            return Result(0, self.objects.get(arguments[0], "master").encode(), b"")
        if "-j" in arguments:
            return Result(0, b"<detailed_job_info/>", b"")
        return Result(0, {"qstat": self.listing, "qhost": self.hosts}.get(program, b"<qrstat/>"), b"")
