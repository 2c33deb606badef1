# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# Idioms from real job scripts.
script rendezvous <<'END'
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=2
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
export MASTER_ADDR=${nodes[0]} OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
srun --nodes=1 --ntasks=1 -w "${nodes[1]}" hostname
srun bash -c 'echo $SLURM_NODEID $MASTER_ADDR $OMP_NUM_THREADS' | sort
END
script itself <<'END'
#SBATCH --time=10
scontrol show job "$SLURM_JOB_ID" | awk -F= '/Command=/ { print $2 }'
squeue -h -j "$SLURM_JOB_ID" -o '%l %T'
grep -c SBATCH "$0"
END
script chain <<'END'
echo "link $1" >>links
(($1 == 3)) || sbatch --dependency="afterok:$SLURM_JOB_ID" "$0" $(($1 + 1))
END
script farm <<'END'
#SBATCH -N1 -n2 --mem-per-cpu=100
for n in 1 2 3 4; do srun -Q -n1 --exclusive sh -c "echo task $n" & done | sort
END
script strict <<'END'
set -euo pipefail
srun sh -c 'exit 5'
echo reached
END
script suicidal <<'END'
scancel "$SLURM_JOB_ID"
sleep 300
END
script descriptors <<'END'
ls /proc/self/fd
grep SigBlk /proc/self/status
trap -p
srun bash -c 'grep SigBlk /proc/self/status; trap -p'
[[ -t 0 || -t 1 ]] || echo "no terminal"
END
greet() { echo "hello from a function"; }
export -f greet

check 'job rendezvous'
check 'job itself'
check 'submit chain 1 && await prints 3 grep -c link links && cat links'
check 'job farm'
check 'submit strict && outcome $id'
check 'submit suicidal && outcome $id'
check 'job descriptors'
check 'job -J function <<<"#!/bin/bash
greet; srun bash -c greet"'
check 'job -n2 --wrap "echo 0 echo a >conf; echo 1 echo b %t >>conf; srun -l --multi-prog conf | sort" | grep :.[ab]'
check 'submit --wrap "echo one; echo two >/dev/stderr; echo three >>/dev/stdout" --open-mode=append && ended $id && cat slurm-$id.out'
check 'submit -o "$PWD/absolute-%x" -J "a b" --wrap "echo there" && ended $id && cat "absolute-a b"'
check 'BYTES=$(printf "\xff") job --wrap "printf %s \"\$BYTES\" | od -An -tx1"'
check 'BIG=$(printf "%100000s" "") job --wrap "echo \${#BIG}"'
check 'submit --begin=now+1hour --wrap true && await prints BeginTime squeue -h -j $id -o %r; scancel $id'
check 'submit -a 1-3 --wrap true && outcome $id 3 && sacct -nXP -j $id -o jobid | sed "s/^$id//" | sort'
check 'sacct -nXP -j ${id}_2 -o jobid,state | sed "s/^$id//"'
