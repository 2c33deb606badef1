# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# Requeueing. Slurm holds a requeued job back for some seconds, so the jobs run together.
script again <<'END'
echo "run ${SLURM_RESTART_COUNT-unset}"
[[ -n ${SLURM_RESTART_COUNT-} || ${SLURM_ARRAY_TASK_ID-0} != 0 ]] && exit
scontrol requeue "$SLURM_JOB_ID" || exit 7
sleep 300
END
runs() { grep '^run' "$@"; }
submit again && plain=$id
submit --open-mode=append again && appended=$id
submit -N2 --open-mode=append again && gang=$id
submit --no-requeue again && forbidden=$id
submit --open-mode=append -a 0-1 -o element%a again && array=$id
check 'outcome $plain && runs slurm-$plain.out'
check 'outcome $appended && runs slurm-$appended.out'
check 'outcome $gang && runs slurm-$gang.out'
check 'outcome $forbidden'
check 'outcome $array 2 && runs element0 element1'
check 'scontrol show job $plain | grep -o "Restarts=[0-9]*"'

submit --wrap 'echo run >>ended' && finished=$id && ended "$id"
submit --wrap 'echo run >>held; [ -n "$SLURM_RESTART_COUNT" ] || sleep 300' && await test -s held
check 'scontrol requeue $finished'
check 'scontrol requeuehold $id && await prints PENDING squeue -h -j $id -o %T'
check 'scontrol requeue $id'
check 'scontrol release $id && outcome $id && cat held'
check 'outcome $finished && cat ended'
