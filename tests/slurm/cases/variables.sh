# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# What a script and its ranks find in their environment.
script all <<'END'
env | grep -E '^(SLURM|CUDA_VISIBLE|ENVIRONMENT=|HOSTNAME=|TMPDIR=|MASTER_|WORLD_SIZE=|RANK=|LOCAL_RANK=|NODE_RANK=)' | LC_ALL=C sort
END
script last-rank <<'END'
srun bash -c '((SLURM_PROCID + 1 < SLURM_NTASKS)) || ./all'
END
script shape <<'END'
./all | grep -E 'NTASKS|NPROCS|NNODES|NUM_NODES|PER_|ON_NODE|GPUS|CUDA'
END
script element <<'END'
./all | grep ARRAY_TASK
[[ $(squeue -h -j "$SLURM_JOB_ID" -o %i) =~ ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID ]] && echo "its own id finds it"
END

check 'job -w n1 --mem=100 all'
check 'job -J big -p other -A other -N2 --ntasks-per-node=2 -c2 --mem=1G --gpus-per-node=2 -t5 all'
check 'job -N2 --ntasks-per-node=2 --mem=1G --gres=gpu:2 last-rank'
for options in -n1 -n3 -c3 -N2 '-N2 -n4' '-N2 -n3' -n8 '-n2 -c4' '--ntasks-per-node=3' '-N1 --exclusive' --gpus=1 --gres=gpu \
    '--gpus=4 -N2' '-n2 --gpus-per-task=1' '--gpus=2 --cpus-per-gpu=2' '--gpus=2 --ntasks-per-gpu=2' '--mincpus=2' '-n6 -O -N1'; do
    check "job --mem=100 $options shape"
done
check 'job -c2 --mem-per-cpu=1g shape'
check 'job --gpus=2 --mem-per-gpu=1G shape'
check 'submit -a 1-7:3%2 -o "a_%a" element && ended $id && cat a_1 a_4 a_7'
check 'submit -a 0,5,6 -o "b_%a" element && ended $id && cat b_5'
