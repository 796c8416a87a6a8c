"""The shell scripts that run on nodes. They need POSIX sh and coreutils, and may be read from stdin.

A script is an outer shell, which claims the run and notes its ending, and an inner one, which does the work in a
process group of its own. Both keep to built-ins where they can, since pilots run hundreds of them in a row.
"""

import contextlib
import re
import shlex

from controller.dispatch.asuser.environment import VARIABLE, carried
from controller.dispatch.asuser.lease import WATCH
from controller.gridengine.registry import adapter_named
from controller.model.engines import ENGINES
from controller.model.launching import COMMAND_NAME, CommandText, RunId

GRACE_S = 5  # from TERM to KILL
_MOST_SEARCHED_CHARACTERS = 2000  # of a line, for its commands

_OUTER = r"""
gn_clock() {
    if [ -r /proc/uptime ]; then read -r gn_now gn_rest </proc/uptime; else gn_now=$(date +%s).00; fi
    gn_now=$((${gn_now%.*} * 100 + 1${gn_now#*.} - 100))
}
gn_trace() {
    printf '{"has_started":%s,"host":"%s","frames_done":%s,"ending":"%s","exit_status":%s,"seconds":%s%s}\n' "$@"
}
gn_name_missing() {
    gn_name=$(tail -c 4096 "$gn_run/log" | {
        [ ! -s "$gn_run/missing" ] || read -r gn_name <"$gn_run/missing"
        while read -r gn_line; do
            case $gn_line in
                *': not found'|*': command not found'|*sh:*': No such file or directory'|*env:*': No such file'*)
                    gn_line=${gn_line%: *}; gn_name=${gn_line##*: } ;;
            esac
        done
        printf %s "$gn_name" | LC_ALL=C tr -d "'\342\200\230\231"
    })
    case $gn_name in ''|*[!A-Za-z0-9_./+-]*) return ;; esac
    [ "${#gn_name}" -gt 200 ] || gn_missing=",\"missing_command\":\"$gn_name\""
}
gn_not_ours() {
    if [ -f "$gn_run/end" ]; then cat "$gn_run/end"
    elif [ -d "$gn_run/claim" ]; then gn_trace true '' 0 '' null null
    elif [ -e "$gn_run/claim" ]; then gn_trace false '' 0 fenced null null
    else
        echo "gridnap: cannot write in the spool folder '$GRIDNAP_SPOOL'; is it shared with this node?" >&2
        gn_trace false '' 0 '' null null
    fi
}
gn_stop() {
    gn_signalled=1 gn_woken=1
    [ -z "$gn_child" ] || kill -s TERM "$gn_child" 2>/dev/null
}
gn_main() {
    gn_umask=$(umask)
    umask 077
    case :$PATH: in *:/usr/bin:*) ;; *) PATH=${PATH:+$PATH:}/usr/bin:/bin ;; esac
    gn_run=$GRIDNAP_SPOOL/$gn_folder gn_child= gn_signalled= gn_frames=0 gn_exit=null gn_name= gn_missing=
    trap gn_stop TERM INT HUP USR1 USR2 XCPU
    trap : PIPE
    # A spool made here would be this node's alone, and a fence on the master would not hold.
    if ! { [ -d "$GRIDNAP_SPOOL" ] && mkdir -p "$gn_run" "${gn_run%/*}/output" && mkdir "$gn_run/claim" 2>/dev/null; }
    then gn_not_ours; return; fi
    if [ -r /proc/sys/kernel/hostname ]; then read -r gn_host </proc/sys/kernel/hostname; else gn_host=$(uname -n); fi
    case $gn_host in *[!A-Za-z0-9._-]*) gn_host= ;; esac
    echo "$gn_host" >"$gn_run/host"
    gn_clock; gn_began=$gn_now
    gn_start
    [ -z "$gn_signalled" ] || gn_stop
    while gn_woken=; wait "$gn_child" 2>/dev/null; gn_status=$?; [ -n "$gn_woken" ]; do :; done
    kill -s KILL -- "-$gn_child" 2>/dev/null
    trap '' TERM INT HUP USR1 USR2 XCPU
    gn_clock; gn_took=$((gn_now - gn_began))
    [ ! -s "$gn_run/frames" ] || read -r gn_frames <"$gn_run/frames"
    if [ "$gn_status" = 0 ]; then gn_ending=exit gn_exit=0
    elif [ -n "$gn_signalled" ]; then gn_ending=killed
    elif [ "$gn_status" = 1 ] && [ -s "$gn_run/status" ]; then gn_ending=exit; read -r gn_exit <"$gn_run/status"
    elif [ "$gn_limit" -gt 0 ] && [ "$gn_took" -ge $((gn_limit - 1)) ]; then
        gn_ending=timeout
        echo "gridnap: ended after its timeout of $gn_timeout s" >>"$gn_run/log"
    elif [ "$gn_status" -gt 128 ]; then gn_ending=killed
    else gn_ending=exit gn_exit=$gn_status
    fi
    gn_seconds=$((gn_took / 100)).$((gn_took / 10 % 10))$((gn_took % 10))
    [ "$gn_exit" != 127 ] || gn_name_missing
    set -- true "$gn_host" "$gn_frames" "$gn_ending" "$gn_exit" "$gn_seconds" "$gn_missing"
    gn_trace "$@" >"$gn_run/end.new" && mv -f "$gn_run/end.new" "$gn_run/end"
    gn_trace "$@"
}
"""

_INNER = r"""
gn_run=$1 gn_host=$3
trap 'exit 143' TERM
gn_fail() { echo "$1" >"$gn_run/status"; exit 1; }
gn_refuse() { printf 'gridnap: %s\n' "$1"; gn_fail 1; }
gn_enter() { CDPATH= cd -- "$1" 2>/dev/null || gn_refuse "cannot enter the directory $1 on $gn_host"; }
[ -n "$HOME" ] || { gn_user=$(id -un); eval "HOME=~$gn_user"; export HOME; }
umask "$4"
"""

_READ_HOST_FILE = r"""[ -r "$HOST_FILE" ]; then
    while read -r gn_node gn_slots gn_rest; do
        case " $gn_nodes " in *" $gn_node "*) ;; *) gn_nodes=${gn_nodes:+$gn_nodes }$gn_node ;; esac
        [ "$gn_node" != "${gn_nodes%% *}" ] || gn_given=$((${gn_given:-0} + ${gn_slots:-1}))
    done <"$HOST_FILE"
"""


def _allocation_script() -> str:
    """Reads what the job was given, from the variables of whichever engine runs it."""
    every = [adapter_named(name).job_variables for name in ENGINES]
    from_files = "elif ".join(_READ_HOST_FILE.replace("HOST_FILE", own.host_file) for own in every if own.host_file)
    otherwise = [f"gn_given=${{{own.cores}:-$gn_given}}" for own in every if own.cores]
    for own in (own for own in every if own.host_range):
        expanded = f'$(echo $({own.expand_command} "${own.host_range}" </dev/null))'
        otherwise.append(f"gn_nodes=${{{own.host_range}:-$gn_nodes}}")
        otherwise.append(f"case ${own.host_range} in *[[,]*) gn_nodes={expanded} ;; esac")
    return f"""
gn_nodes= gn_given=
if {from_files}else
    {"; ".join(otherwise)}
fi
[ "${{gn_given:-0}}" -gt "$gn_cores" ] 2>/dev/null && gn_cores=$gn_given
export PULI_ALLOCATED_CORES="$gn_cores" GRIDNAP_NODES="${{gn_nodes:-$gn_host}}"
"""


_ALLOCATION = _allocation_script()


def run_folder(run: RunId) -> str:
    """Relative to $GRIDNAP_SPOOL. The command's `output` folder lies beside it."""
    return f"{run.site}-{run.graph}/{run.item}/{run.number}"


def command_script(run: RunId, command: CommandText) -> str:
    if fault := _fault(command):
        return _script(run, f"gn_refuse {_quoted(fault)}")
    line = command.line.replace("%%MI_START%%", str(command.start)).replace("%%MI_END%%", str(command.end))
    framed_line = '"$gn_frame"'.join(map(_quoted, line.split("%%MI_FRAME%%")))
    variables = [*carried(command.carried_environment), *((*own, False) for own in command.environment.items())]
    exports = "".join(_export(*own) for own in variables)
    home = "" if command.directory.startswith("/") else '"$HOME"/'
    # What is needed after the exports is kept in positional parameters, which no variable of the graph's can be.
    work = f"""gn_cores={command.cores}{_ALLOCATION}
gn_enter {home}{_quoted(command.directory)}
gn_frame={command.start} gn_done=0
while [ "$gn_frame" -le {command.end} ]; do
    (
        set -- {framed_line} "$gn_run"
{exports}        export PULI_LOG="$2/log" GRIDNAP_OUTPUT="${{2%/*}}/output"
{_search(line)}        exec /bin/sh -c -- "$1"
    ) </dev/null || gn_fail $?
    gn_frame=$((gn_frame + 1)) gn_done=$((gn_done + 1))
    echo "$gn_done" 1<>"$gn_run/frames"
done"""
    return _script(run, work, command.timeout_s)


def _export(name: str, value: str, gives_way: bool) -> str:
    unless_set = f'[ -n "${{{name}+set}}" ] || ' if gives_way else ""
    return f"        {unless_set}export {name}={_quoted(value)}\n"


def _search(line: str) -> str:
    """The log names a missing command, unless the line sends errors elsewhere. So its commands are sought first."""
    if not re.search("2>|&>|>&", line):
        return ""
    words = shlex.shlex(line[:_MOST_SEARCHED_CHARACTERS].replace("\n", "\n;"), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    names, begins_command = list[str](), True
    with contextlib.suppress(ValueError):  # an open quote
        for word in words:
            if begins_command and COMMAND_NAME.fullmatch(word) and not word.startswith("-"):
                is_after_cd = "cd" in names and "/" in word and not word.startswith("/")
                names += [] if is_after_cd else [word]
            begins_command = word in (";", "&&", "||", "|", "then", "do", "else") or (begins_command and "=" in word)
    test = 'command -v "$gn_name" >/dev/null || echo "$gn_name"'
    return f'        for gn_name in {" ".join(map(_quoted, names))}; do {test}; done >"$2/missing"\n'


def wrapped(run: RunId, body: str) -> str:
    """Runs shell text once, in the owner's home, with a command's claim, log and ending, and $GRIDNAP_RUN."""
    body = f'GRIDNAP_RUN="$GRIDNAP_SPOOL"/{_quoted(run_folder(run))}\n{body}'
    return _script(run, f'gn_enter "$HOME"\n(eval {_quoted(body)}) </dev/null || gn_fail $?')


def _fault(command: CommandText) -> str:
    for name in command.environment:
        if not VARIABLE.fullmatch(name):
            return f"{name!r} cannot be the name of an environment variable"
    if any("\0" in text for text in (command.line, command.directory, *command.environment.values())):
        return "the command, its directory or its environment has a NUL character"
    return ""


def _script(run: RunId, work: str, timeout_s: float = 0.0) -> str:
    centiseconds = max(1, round(timeout_s * 100)) if timeout_s > 0 else 0
    # `timeout` makes the process group, and passes TERM on to it; 0 is no limit. The work reaches it by stdin, so
    # that the environment is on no command line.
    return f"""#!/bin/sh
gn_folder={_quoted(run_folder(run))} gn_limit={centiseconds} gn_timeout={centiseconds / 100:.12g}
gn_start() {{
    set -- "$gn_run" $$ "$gn_host" "$gn_umask"
    timeout -k {GRACE_S} "$gn_timeout" /bin/sh -s -- "$@" >>"$gn_run/log" 2>&1 <<'GN_END' &
{WATCH}{_INNER}{work}
exit 0
GN_END
    gn_child=$!
}}{_OUTER}gn_main </dev/null; exit 0
"""


def _quoted(text: str) -> str:
    """No line begins with the user's text, so none can end the here-document or be an engine's directive."""
    return "'" + text.replace("'", "'\\''").replace("\n", "\n''") + "'"
