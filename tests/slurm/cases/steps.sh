# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# srun inside a job of two nodes. The job runs the checks itself.
script where <<'END'
echo "$SLURM_PROCID/$SLURM_NTASKS on $SLURMD_NODENAME, node $SLURM_NODEID, local $SLURM_LOCALID of $SLURM_STEP_NODELIST"
END
script gpus <<'END'
echo "$SLURM_PROCID: ${CUDA_VISIBLE_DEVICES-}"
END
mkdir sub
patience=150
cat >inside <<'END'
while IFS= read -r command; do
    check "$command"
done <<'COMMANDS'
srun ./where | sort
srun -n1 ./where
srun -n2 ./where | sort
srun -n3 ./where | sort
srun -N1 -n2 ./where | sort
srun -N1 ./where | sort
srun -N2 -n2 ./where | sort
srun -N1 -n1 -w n2 ./where
srun -N1 -n1 -x n1 ./where
srun -N1 -n1 -r1 ./where
srun -n4 --ntasks-per-node=2 ./where | sort
srun -n4 -m cyclic ./where | sort
srun -n4 -c2 ./where | sort
srun -n12 -O -l true
srun --ntasks 2 --ntasks-per-node 1 --nodelist n1,n2 --nodes 2 ./where | sort
srun -n1 --cpu-bind=q --cpus-per-task=1 --nodes=1 echo ran
env -i PATH="$PATH" SLURM_JOB_ID=$SLURM_JOB_ID $(env | grep ^ALLOTTER_ | grep -v PAYLOAD) srun -n1 -N1 echo ran
srun -n9 true
srun -N3 true
srun -n1 -c5 true
srun -w n9 true
srun -n2 -l hostname | sort
srun -n2 -l printf 'a\nb' | sort
srun -n12 -O -l echo wide | sort
srun -n2 -l sh -c 'echo err >&2' 2>&1 >/dev/null | sort
srun -n1 -N1 -u printf 'no newline'
srun -n2 seq 20000 | sort -n | uniq -c | awk '$1 != 2' | wc -l
echo in | srun -n2 -l cat | sort
echo in | srun -n2 -l -i 0 sh -c '[ $SLURM_PROCID = 1 ] || cat'
echo in | srun -n2 -l -i none cat
echo 'echo from stdin' | srun -n1 -N1 sh -s
head -c 1000000 /dev/zero | srun -n1 -N1 -w n2 cat | wc -c
srun -n2 sh -c 'exit $((SLURM_PROCID + 2))'
srun -n2 sh -c '[ $SLURM_PROCID = 0 ] && exit 1; sleep 1; echo survived'
srun -n2 -K sh -c '[ $SLURM_PROCID = 0 ] && exit 1; sleep 20; echo survived' || echo failed
srun -n1 -N1 sh -c 'kill -9 $$'
srun -n1 -N1 missing
srun -n1 -N1 ./sub
srun -n1 -N1 printf '<%s>' 'a b' '' -n '$HOME'
(cd sub && A=1 srun -n2 sh -c 'echo $A $PWD')
srun -n1 -N1 -D sub pwd
A=1 srun -n1 -N1 --export=ALL,B=2 sh -c 'echo $A $B'
A=1 srun -n1 -N1 --export=NONE /bin/sh -c 'echo ${A-unset}'
(umask 077 && srun -n2 sh -c umask)
a=$(srun -n1 -N1 printenv SLURM_STEP_ID) && echo $(($(srun -n1 -N1 printenv SLURM_STEP_ID) - a))
srun -n1 -N1 -J named printenv SLURM_JOB_NAME
srun -n4 ./gpus | sort
srun -n2 --gres=gpu:1 ./gpus | sort
srun -n4 --gpus-per-task=1 ./gpus | sort
srun -n2 --gres=none ./gpus | sort
srun -n1 -N1 --gres=gpu:3 true
for n in 1 2; do srun -n1 -N1 --exact --gres=none --mem=10 sh -c "touch met$n; until [ -e met1 -a -e met2 ]; do sleep 0.1; done; echo met" & done; wait
srun -n1 -N1 srun --overlap -n1 -N1 echo nested
COMMANDS
END
check 'job -N2 -n8 --mem=1G --gres=gpu:2 "$0" "$PWD/inside" "$record.inside" >inside.log'
cat "$record.inside" >>"$record"
