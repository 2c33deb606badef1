# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# srun outside a job.
script where <<'END'
echo "$SLURM_PROCID/$SLURM_NTASKS on node $SLURM_NODEID of $SLURM_JOB_NUM_NODES, local $SLURM_LOCALID, $SLURM_JOB_NAME"
END
while IFS= read -r command; do
    check "$command"
done <<'END'
srun ./where
srun -n3 -J named ./where | sort
srun -N2 ./where | sort
srun -N2 -n3 ./where | sort
srun -N2 --ntasks-per-node=2 -l ./where | sort
srun -n8 ./where | sort
srun -w n2 hostname
srun -x n1 hostname
srun -w n1,n2 -l hostname | sort
srun -c2 -p other printenv SLURM_CPUS_PER_TASK SLURM_CPUS_ON_NODE SLURM_JOB_PARTITION
srun --gres=gpu:2 -n2 printenv CUDA_VISIBLE_DEVICES
A=1 srun sh -c 'echo $A $PWD; echo err >&2' 2>/dev/null
echo in | srun cat
echo in | srun -N2 -l cat | sort
srun -o out%t -n2 echo filed && cat out0 out1
srun sh -c 'exit 3'
srun -N2 sh -c 'exit $((SLURM_PROCID + 2))'
srun sh -c 'kill -9 $$'
srun missing
srun sh -c 'squeue -h -j $SLURM_JOB_ID -o "%j %T"'
END
interrupted() {
    srun -J "$1" sh -c "touch $1; sleep 300" &
    await test -e "$1"
    id=$(squeue -h -n "$1" -o %i)
    eval "$2"
    wait $! || echo failed
    outcome "$id" | cut -d'|' -f1
}
check 'interrupted cancelled "scancel \$id"'
check 'interrupted terminated "kill \$!"'
submit -w n2 --wrap 'sleep 300' && running "$id"
check 'srun --jobid=$id --overlap hostname'
scancel "$id"
