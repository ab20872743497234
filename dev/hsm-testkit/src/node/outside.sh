# Gives a node cgroups and namespaces of its own, and clears them away when it has ended.
# It runs in the node's directory. The node ends when standard input does.
set -eu
directory=$PWD
name=${directory##*/}

clear_away() {
    while read -r group; do
        # A cgroup stays busy for a moment after its last process has died.
        for _ in $(seq 50); do
            [ -d "$group" ] || break
            find "$group" -depth -type d -exec rmdir {} + || sleep 0.1
        done
    done <cgroups
    cd /
    rm -rf --one-file-system "$directory"
}

: >cgroups
trap 'cat >/dev/null; clear_away' EXIT
trap 'exit 1' HUP INT TERM

if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
    # A cgroup that holds processes, as ours does, can't hand its controllers down.
    group=/sys/fs/cgroup/$name
    mkdir "$group"
    echo "$group" >>cgroups
else
    while IFS=: read -r _ controllers path; do
        hierarchy=${controllers#name=}
        parent=/sys/fs/cgroup/${hierarchy:-unified}
        [ -d "$parent" ] || continue
        # In a container, the mount may already begin at our own cgroup.
        [ ! -d "$parent$path" ] || parent=$parent$path
        mkdir "$parent/$name"
        echo "$parent/$name" >>cgroups
        if [ -f "$parent/cpuset.cpus" ] && [ -n "$controllers" ]; then
            cat "$parent/cpuset.cpus" >"$parent/$name/cpuset.cpus"
            cat "$parent/cpuset.mems" >"$parent/$name/cpuset.mems"
        fi
    done </proc/self/cgroup
fi

unshare --net --mount --uts --ipc --pid --fork --kill-child sh -euc '
    while read -r group; do echo 0 >"$group/cgroup.procs"; done <cgroups
    exec unshare --cgroup sh inside.sh' || echo outside >>ended
