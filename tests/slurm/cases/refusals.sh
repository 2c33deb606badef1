# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# Exit codes for bad input, and for jobs that do not exist or have ended.
submit --wrap true && done=$id && ended "$done"

for options in --nonsense '-p missing' '-A missing' '-n 0' '-c 0' '-c x' '-N 2-1' '-N2 -n1' '-c 99' '-N 3' '-n 99' --gpus=9 --gres=gpu:3 \
    --gres=missing:1 --gres=gpu:missing:1 '-w n9' '-x n9' '-x n[1-2]' '-w n1 -x n1' '-C missing' --signal=NONSENSE --signal=USR1@x \
    --signal=B:USR2@30 '--mem=1 --mem-per-cpu=1' '-d nonsense' '-d afterok:' '-d afterok:99999' --open-mode=nonsense --qos=normal \
    --reservation=missing '-M missing' '-L missing' '--mail-type=END --mail-user=a@example.com' --wckey=key --hint=nomultithread \
    --begin=now+1hour --tmp=0 '-N2 -a 0-1' --nice=5 --exclusive=user --no-requeue --kill-on-invalid-dep=no '-n2 --ntasks-per-node=1 -N1'; do
    check "set -f; held %T $options --wrap true"
done
set +f
while IFS= read -r command; do
    check "$command"
done <<'END'
sbatch
echo true | sbatch
sbatch missing.sh
sbatch .
sbatch --wrap true extra
sbatch --test-only --wrap true
sbatch --test-only -p missing --wrap true
sbatch -H --wrap true | tr -d 0-9
sbatch -H -Q --wrap true | tr -d 0-9
sbatch -H --parsable -M allotter --wrap true | tr -d 0-9
sbatch --version
srun
srun --nonsense true
srun -p missing true
srun --mpi=none true
srun --mpi=pmi2 true
squeue --nonsense
squeue -j 99999
squeue -j 99998,99999
squeue -j x
squeue -j $done
squeue -t nonsense
squeue -p missing
squeue -u missing
squeue -h --only-job-state -j $done
sacct --nonsense
sacct -j 99999
sacct -o nonsense
sacct -s nonsense
sacct -S nonsense
sacct -nu root -o Account%256 '|' tail -1
scancel
scancel x
scancel 99999
scancel $done
scancel -s USR1 99999
scancel -s USR1 $done
scancel -s NONSENSE $done
scancel -n missing
sinfo --nonsense
sinfo -p missing
sinfo -n n9
scontrol nonsense
scontrol show nonsense
scontrol show job 99999
scontrol show node n9
scontrol show partition missing
scontrol requeue 99999
scontrol hold 99999
scontrol release 99999
scontrol hold $done
scontrol update jobid=$done timelimit=5
scontrol update jobid=99999 timelimit=5
END
