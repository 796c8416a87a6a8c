"""A `job_list` of `qstat -xml` as it is usually written. Any other is read by lxml alone, which is slower."""

import re

# These differ from job to job, and from one scheduler run to the next. None is read.
_FIGURE_TAGS = (
    *("JAT_prio", "JAT_ntix", "JB_nurg", "JB_urg", "JB_rrcontr", "JB_wtcontr", "JB_dlcontr", "cpu_usage", "mem_usage"),
    *("io_usage", "tickets", "JB_override_tickets", "JB_jobshare", "otickets", "ftickets", "stickets", "JAT_share"),
)
_FIGURES = "(?:<(?:" + "|".join(rf"{tag}>[-.\d]*+</{tag}" for tag in _FIGURE_TAGS) + r")>[ \n]*+)*"
_PLAIN_NAME = r"[!-$'-;=?-~]*+"  # nothing that is escaped or stripped
# What like jobs share is only marked off, for lxml to read. No group is possessive: Python 3.11.2 gets those wrong.
USUAL_JOB = re.compile(
    rf"""<job_list\ state="(?P<listed_as>pending|running)">[ \n]*+
    <JB_job_number>(?P<id>[1-9]\d{{0,16}})</JB_job_number>[ \n]*+ {_FIGURES}
    <JB_name>(?P<name>{_PLAIN_NAME})</JB_name>[ \n]*+
    (?P<owner_to_state>
        <JB_owner>[^<]*+</JB_owner>[ \n]*+
        (?:<JB_project>[^<]*+</JB_project>[ \n]*+ <JB_department>[^<]*+</JB_department>[ \n]*+|)
        <state>[^<]*+</state>
    )[ \n]*+
    (?:<(?P<time_tag>JAT_start_time|JB_submission_time|JAT_submission_time)>
        (?P<time>[-:.T\d]++)
    </(?P=time_tag)>[ \n]*+|)
    {_FIGURES} (?P<slots><slots>\d++</slots>)[ \n]*+
    (?:<tasks>(?P<tasks>[-:,\d]++)</tasks>[ \n]*+|)
    <full_job_name>{_PLAIN_NAME}</full_job_name>
    (?P<requests>[^<]*+(?:<(?!/?job_list|JB_|JAT_|tasks|queue_name)[^<]*+)*)
    </job_list>[ \n]*+""".encode(),
    re.VERBOSE,
)
