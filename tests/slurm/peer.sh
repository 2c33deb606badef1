#!/usr/bin/env bash
# Usage: tests/slurm/peer.sh PACKAGES STATE
# Runs Debian's Slurm, which unpack.sh put in PACKAGES, until this process gets SIGKILL. It has the nodes n1 and n2, each
# with 4 CPUs, 8 GiB and 2 fake GPUs, and namespaces of its own. Once it is ready, `STATE/enter COMMAND...` runs a command there.
set -euo pipefail

if [[ $1 != --inside ]]; then
    mkdir -p "$2"
    exec unshare --net --mount --uts --pid --fork --kill-child "$0" --inside "$(realpath "$1")" "$(realpath "$2")"
fi
packages=$2 state=$3

# The old /proc still gives this process's id outside the namespace.
read -r outer_pid _ </proc/self/stat
mount -t proc proc /proc
hostname login
ip link set lo up
# Slurm resolves names with AI_ADDRCONFIG, which finds nothing while 127.0.0.1 is the only address.
ip address add 127.0.0.2/8 dev lo

mkdir -p "$state"/{etc/slurm,etc/munge,controller,n1,n2}
cat >"$state/etc/slurm/slurm.conf" <<END
ClusterName=allotter
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=256
GresTypes=gpu
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0,sched_min_interval=0
# A requeued job waits until its old credential has expired.
AuthInfo=cred_expire=10
KillWait=5
MessageTimeout=30
ReturnToService=2
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=localhost
AccountingStorageEnforce=associations
AccountingStorageTRES=gres/gpu
AccountingStoreFlags=job_comment
JobAcctGatherType=jobacct_gather/linux
PriorityType=priority/multifactor
NodeName=n1 Port=6821 CPUs=4 RealMemory=8192 Gres=gpu:2
NodeName=n2 Port=6822 CPUs=4 RealMemory=8192 Gres=gpu:2
# To Slurm, a partition named "default" would be the defaults of the others.
PartitionName=general Nodes=n[1-2] Default=YES
PartitionName=other Nodes=n[1-2]
END
echo 'Name=gpu File=/run/gpu[0-1] Flags=nvidia_gpu_env' >"$state/etc/slurm/gres.conf"
install --mode 600 /dev/stdin "$state/etc/slurm/slurmdbd.conf" <<END
DbdHost=localhost
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
END
head --bytes 128 /dev/urandom | install --mode 600 /dev/stdin "$state/etc/munge/munge.key"
printf '127.0.0.1 localhost login\n127.0.0.2 n1\n127.0.0.3 n2\n' >"$state/etc/hosts"

mount -t overlay overlay -o "lowerdir=$packages/usr:/usr" /usr
mount -t overlay overlay -o "lowerdir=$state/etc:/etc" /etc
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/{munge,database}
mknod /run/gpu0 c 1 3
mknod /run/gpu1 c 1 5
PATH=/usr/sbin:/usr/bin

retry() {
    for _ in {1..600}; do
        "$@" >"$state/retry.log" 2>&1 && return
        sleep 0.2
    done
    echo "Slurm did not start: '$*' keeps failing. See the logs in $state" >&2
    exit 1
}
listening() { : <"/dev/tcp/127.0.0.1/$1"; }
idle() { [[ $(sinfo --noheader --partition general --format '%D %t') == '2 idle' ]]; }

munged --foreground --force --log-file /run/munged.log --seed-file /run/munged.seed >"$state/munged.log" 2>&1 &
database=(mariadbd --no-defaults --user root --datadir /run/database --tmpdir /run --innodb-log-file-size 8M)
# slurmdbd's stored procedures need the system tables.
cat <(printf 'CREATE DATABASE mysql;\nUSE mysql;\n') /usr/share/mysql/mysql_system_tables.sql |
    "${database[@]}" --bootstrap >"$state/bootstrap.log" 2>&1
"${database[@]}" --socket /run/mariadb.sock --bind-address 127.0.0.1 --skip-grant-tables >"$state/mariadb.log" 2>&1 &
retry listening 3306
slurmdbd -D >"$state/slurmdbd.log" 2>&1 &
retry listening 6819
retry sacctmgr --immediate add cluster allotter
for account in default other; do
    sacctmgr --immediate add account "$account" cluster=allotter
    sacctmgr --immediate add user root account="$account" cluster=allotter
done
sacctmgr --immediate modify user root set defaultaccount=default
slurmctld -D >"$state/slurmctld.log" 2>&1 &
retry listening 6817
for node in n1 n2; do
    unshare --uts sh -c "hostname $node && exec slurmd -D -N $node" >"$state/$node.log" 2>&1 &
done
retry idle

cat >"$state/enter.new" <<END
#!/bin/sh
exec nsenter --target $outer_pid --net --mount --uts --pid --wdns="\$PWD" -- "\$@"
END
chmod +x "$state/enter.new"
mv "$state/enter.new" "$state/enter"
wait
