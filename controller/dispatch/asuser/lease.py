"""The node's half of a run's lease, which lets gridnap run a command again without hearing from its node.

A script renews its lease by touching `lease` in its folder and finding no `revoked` there. So the daemon has no part
in it, and may be away. While the lease is out the command is stopped, not ended, so an outage loses no work.
"""

SHORTEST_LEASE_S = 10


def heading(spool_lag_s: float, *, is_pilot: bool = False) -> str:
    """Goes before a script; one without it has no lease. A pilot is never stopped, as its command has its own."""
    return f"export gn_lease={max(round(2 * spool_lag_s), SHORTEST_LEASE_S)} gn_is_pilot={'1' * is_pilot}\n"


# For the inner shell, whose $1 is the run's folder and $2 the outer shell. The watch also ends this group if the outer
# shell is killed outright, as by qdel, which signals only the job's own. Only `gn_renew` goes near the spool, in a
# process of its own, since a lost file server blocks whoever asks it. The kernel sends HUP and CONT to a stopped group
# that loses its parent. `command eval` outlives a fork that fails, as when the command has all the processes it may.
WATCH = r"""
gn_renew() {
    touch -c "$1/lease"
    # Only a listing tells a file that is not there from a folder that cannot be read.
    if gn_files=$(ls "$1/"); then case $gn_files in *revoked*) return 77 ;; esac
    else ls "$GRIDNAP_SPOOL/" && case $(LC_ALL=C ls "$1/" 2>&1) in *'No such file'*) ;; *) false ;; esac  # removed
    fi
}
gn_signal_work() {
    gn_work=" $$ " gn_before=
    while [ "$gn_work" != "$gn_before" ]; do
        gn_before=$gn_work
        for gn_file in /proc/[0-9]*/stat; do
            read -r gn_facts <"$gn_file" || continue
            gn_pid=${gn_facts%% *} gn_facts=${gn_facts##*) ? }
            gn_parent=${gn_facts%% *} gn_facts=${gn_facts#* }
            case " $gn_self $PPID$gn_work" in *" $gn_pid "*) continue ;; esac
            case $gn_work in *" $gn_parent "*) ;; *)
                [ "${gn_facts%% *}" = "$PPID" ] && [ "$gn_pid" != "$gn_renewer" ] &&
                    [ "$gn_parent" != "$gn_self" ] && [ "$gn_parent" != "$gn_renewer" ] || continue ;;
            esac
            gn_work=" $gn_pid$gn_work"
        done
    done
    kill -s "$1" $gn_work
}
gn_watch() {
    trap '' TERM HUP
    cd /; PATH=/usr/bin:/bin:$PATH gn_asked=$gn_renewed gn_renewer= gn_stopped= gn_self=
    [ -z "$gn_renewed" ] || read -r gn_self gn_rest </proc/self/stat
    while kill -0 "$2"; do
        command eval 'sleep 1' && [ -n "$gn_self" ] || continue
        IFS=. read -r gn_now gn_rest </proc/uptime
        if [ -n "$gn_renewer" ] && ! kill -0 "$gn_renewer"; then
            wait "$gn_renewer"
            case $? in 0) gn_renewed=$gn_asked ;; 77) gn_stopped=1; break ;; esac
            gn_renewer=
        fi
        if [ $((gn_now - gn_renewed)) -ge "$gn_lease" ] && [ -z "$gn_is_pilot" ]; then gn_stopped=1; gn_signal_work STOP
        elif [ -n "$gn_stopped" ]; then gn_stopped=; gn_signal_work CONT
        fi
        if [ -z "$gn_renewer" ] && [ $((gn_now - gn_asked)) -ge $((gn_lease / 6)) ]; then
            command eval 'gn_renew "$1" & gn_renewer=$! gn_asked=$gn_now'
        fi
    done
    [ -n "$gn_is_pilot" ] || gn_stopped=$gn_self  # a pilot's command ends by its own watch
    [ -z "$gn_stopped" ] || { gn_signal_work STOP; gn_signal_work KILL; }  # the inner shell last, as its end is ours
    kill -s KILL 0
}
gn_renewed=
if [ -n "$gn_lease" ] && [ -r /proc/uptime ]; then
    IFS=. read -r gn_renewed gn_rest </proc/uptime
    { echo "$gn_lease" >"$1/lease"; } 2>/dev/null
fi
gn_watch "$1" "$2" </dev/null >/dev/null 2>&1 &
unset gn_lease gn_is_pilot
"""
