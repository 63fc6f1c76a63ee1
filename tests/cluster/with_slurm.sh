#!/bin/bash
# Runs a command beside a private one-node Slurm:  tests/cluster/with_slurm.sh COMMAND...
# Needs root, and Debian's slurm-wlm, munge and iproute2.
#
# Everything lives in new network, mount and process namespaces. The network has loopback only, the host's
# /etc/slurm is hidden and never written, and every daemon ends with the command.
set -euo pipefail

if [ "$1" != --inside ]; then
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" --inside "$folder" "$@"
    exit
fi
# Only the first process of a new namespace is number 1.
[ $$ -eq 1 ] || exit 2
folder=$2
shift 2

chmod 755 "$folder"
mkdir "$folder"/{etc,state,spool}
cat >"$folder/etc/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$folder/socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES State=UP
CONF
# SLURM_CONF would not do: Snakemake drops it before it calls srun.
mount --bind "$folder/etc" /etc/slurm
unset "${!SLURM_@}" "${!SBATCH_@}"

ip link set lo up
# With 127.0.0.1 as the only address, getaddrinfo finds nothing.
ip address add 127.0.0.2/8 dev lo
mungekey --create --keyfile "$folder/key"
munged --key-file="$folder/key" --socket="$folder/socket" --pid-file="$folder/munged.pid" \
    --log-file="$folder/munged.log" --seed-file="$folder/seed"
slurmctld
slurmd -N localhost
for _ in $(seq 60); do
    if [ "$(sinfo --noheader --format=%t)" = idle ]; then
        TIME_CHART_TOOL_PRIVATE_SLURM=1 "$@"
        exit
    fi
    sleep 0.5
done
tail "$folder"/*.log
exit 1
