#!/usr/bin/env bash
# Run a command with a private one-node Slurm that listens on loopback only, then stop it.
#   with_slurm.sh <command ...>
# It needs root, Debian's slurm-wlm, munge and iproute2. It leaves the system's own Slurm alone.
. "$(dirname -- "${BASH_SOURCE[0]}")/../../utils/internal/lib.sh"

PATH=$PATH:/usr/sbin
(($# > 0)) || die "usage: ${0##*/} <command ...>"
((EUID == 0)) || die "slurmd needs root"
for program in munged mungekey slurmctld slurmd sbatch ss; do
  command -v "$program" >/dev/null || die "$program is missing; install slurm-wlm, munge and iproute2"
done

# Slurm binds to the address of the host's name. If that is not loopback, take a private name.
host=$(uname -n)
address=$(getent ahostsv4 "$host" | awk 'NR == 1 { print $1 }') || true
if [[ $address != 127.* ]]; then
  if [[ $host == localhost ]] || ! unshare --uts true; then
    die "$host is not a loopback address, and a private host name is not allowed here"
  fi
  exec unshare --uts bash -c 'hostname localhost && exec "$@"' bash "$0" "$@"
fi

home=$(mktemp -d /tmp/slurm.XXXXXX) # short, for the sockets in it
daemons=()
stop() {
  local daemon
  ((${#daemons[@]} < 3)) || timeout 5 scancel --partition=private || true
  for daemon in "${daemons[@]}"; do
    kill "$daemon" 2>/dev/null || true
    wait "$daemon" || true
  done
  rm -rf "$home"
}
trap stop EXIT

read -r controller_port node_port < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(each.getsockname()[1] for each in sockets))')
chmod 755 "$home"
mkdir "$home/state" "$home/spool"
export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=private
SlurmctldHost=${host%%.*}($address)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=node NodeHostname=${host%%.*} NodeAddr=$address CPUs=4 RealMemory=16000
PartitionName=private Nodes=node Default=YES State=UP
CONF

# start LOG COMMAND...; the daemons are stopped in the opposite order.
start() {
  "${@:2}" >"$home/$1.log" 2>&1 </dev/null &
  daemons=("$!" "${daemons[@]}")
}

await() {
  for _ in {1..150}; do
    if "$@" >/dev/null 2>&1; then return; fi
    sleep 0.2
  done
  tail -n 20 "$home"/*.log >&2
  die "Slurm did not start"
}

node_is_idle() { [[ $(sinfo --noheader --format=%t) == idle ]]; }

mungekey --create --keyfile="$home/munge.key"
start munged munged --foreground --key-file="$home/munge.key" --socket="$home/munge.socket" \
  --pid-file="$home/munged.pid" --seed-file="$home/munged.seed"
await test -S "$home/munge.socket"
start slurmctld slurmctld -D
start slurmd slurmd -D -N node
await node_is_idle
exposed=$(ss -Hltn "( sport = :$controller_port or sport = :$node_port )" | awk '$4 !~ /^127\./')
[[ -z $exposed ]] || die "Slurm listens beyond loopback: $exposed"
"$@"
