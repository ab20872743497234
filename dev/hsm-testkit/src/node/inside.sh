# The first process of a node. When it ends, every process, mount and firewall rule goes with it.
# It is given its host name, address and gateway to the pods, the kubelet's root and addresses, and
# whether it is a worker or has the control plane.
set -eu
[ $$ = 1 ] || { echo "this changes the machine, unless outside.sh starts it" >&2; exit 1; }
PATH=$PWD/bin:$PATH:/usr/sbin:/sbin

# /proc is still the host's, so this is the id by which the host knows us.
read -r pid _ </proc/self/stat
mount -t proc proc /proc
hostname "$host"

unified=$([ ! -f /sys/fs/cgroup/cgroup.controllers ] || echo yes)
mount -t sysfs -o ro sysfs /sys
if [ "$unified" ]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo 0 >/sys/fs/cgroup/init/cgroup.procs
    for controller in cpu cpuset memory pids; do
        grep -qw $controller /sys/fs/cgroup/cgroup.controllers || {
            echo "the kubelet needs the cgroup controller $controller; turn it on with:" \
                "echo +$controller >/sys/fs/cgroup/cgroup.subtree_control" >&2
            exit 1
        }
    done
    sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
else
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r group; do
        hierarchy=$(echo "$group" | cut -d/ -f5)
        mkdir "/sys/fs/cgroup/$hierarchy"
        case $hierarchy in
        unified) mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified ;;
        systemd) mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd ;;
        *) mount -t cgroup -o "$hierarchy" cgroup "/sys/fs/cgroup/$hierarchy" ;;
        esac
        case $hierarchy in *,*)
            for one in $(echo "$hierarchy" | tr , ' '); do ln -s "$hierarchy" "/sys/fs/cgroup/$one"; done
        esac
    done <cgroups
fi

mkdir -p lib log etcd sysctl
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs etcd
mount --bind lib /var/lib
mount --bind log /var/log
for kept in kept/*; do
    [ -d "$kept" ] || continue
    mkdir "/var/lib/${kept#kept/}"
    mount --bind "$kept/" "/var/lib/${kept#kept/}"
done

# The kubelet insists on these, and they hold for the whole machine. So it is shown plain files.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    path=${setting%=*}
    echo "${setting#*=}" >"sysctl/${path##*/}"
    mount --bind "sysctl/${path##*/}" "/proc/sys/$path"
done
mount --make-rshared /

# No uplink, and no default route. The settings under net/ are this namespace's own.
case $addresses in
*:*) echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad ;;
*) for scope in all default; do
    [ ! -d /proc/sys/net/ipv6 ] || echo 1 >/proc/sys/net/ipv6/conf/$scope/disable_ipv6
done ;;
esac
ip link set lo up
ip link add cni0 address "02:00:0a:f4:0${host#node}:01" type bridge
ip address add "$gateway/24" dev cni0
case $addresses in *:*) ip address add "${addresses%,*}/64" dev cni0 ;; esac
ip link set cni0 up
echo 1 >/proc/sys/net/ipv4/ip_forward
[ ! -d /proc/sys/net/bridge ] || echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
echo "$pid" >pid.new
mv pid.new pid

# The workers hang on the first node's bridge, and each has the pods 10.244.N.0/24.
link=cni0
if [ "$role" = worker ]; then
    link=eth0
    until ip link show eth0 >/dev/null 2>&1; do sleep 0.1; done
    ip link set eth0 address "02:00:0a:f4:00:f${host#node}" up
    ip address add "$address/24" dev eth0
fi
ip route add 10.96.0.0/24 dev $link
for n in 2 3 4; do
    [ node$n = "$host" ] || ip route add 10.244.$n.0/24 via 10.244.0.20$n
done

start() {
    { "$@" >"$1.log" 2>&1 || echo "$1" >>ended; } &
}

start containerd --config=containerd.toml
if [ "$role" = first ]; then
    start etcd --data-dir=etcd/data --listen-client-urls=http://127.0.0.1:2379 \
        --advertise-client-urls=http://127.0.0.1:2379 --listen-peer-urls=http://127.0.0.1:2380 \
        --initial-advertise-peer-urls=http://127.0.0.1:2380 --initial-cluster=default=http://127.0.0.1:2380
    start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address="$address" \
        --advertise-address="$address" --cert-dir=. --token-auth-file=tokens.csv --client-ca-file=clients.crt \
        --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --allow-privileged \
        --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key \
        --service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range=10.96.0.0/24 \
        --kubelet-preferred-address-types=InternalIP
fi
{
    until kubectl --kubeconfig=kubeconfig --cache-dir=cache get --raw /readyz >/dev/null 2>&1; do
        sleep 0.5
    done
    if [ "$role" = first ]; then
        start kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
            --service-account-private-key-file=accounts.key --root-ca-file=apiserver.crt \
            --flex-volume-plugin-dir=/var/lib/flex
        start kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
    fi
    start kubelet --config=kubelet.json --kubeconfig="$host.kubeconfig" --node-ip="$addresses" --root-dir="$root"
    start kube-proxy --kubeconfig=kubeconfig --proxy-mode=iptables --cluster-cidr=10.244.0.0/16 \
        --conntrack-max-per-core=0 --oom-score-adj=0
} &

# While the shell waits for this, it also reaps the orphans.
cat >/dev/null
