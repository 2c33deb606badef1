# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# Who gets a signal, and the forms of scancel.
script listen <<'END'
trap 'echo $1 got USR1 >>"$SLURM_JOB_ID.heard"' USR1
touch "$SLURM_JOB_ID.$1"
until [[ -e $SLURM_JOB_ID.stop ]]; do sleep 0.2; done
END
script listeners <<'END'
srun bash -c 'exec ./listen rank$SLURM_PROCID' &
./listen child &
source ./listen shell
wait
END
heard() {
    submit -N2 listeners || return
    for listener in shell child rank0 rank1; do
        await test -e "$id.$listener"
    done
    scancel "$@" "$id" && await test -e "$id.heard" && sleep 2
    touch "$id.stop"
    ended "$id" && sort "$id.heard"
}
check 'heard -s USR1'
check 'heard --batch --signal=SIGUSR1'
check 'heard --full --signal 10'

script tidy <<'END'
trap 'echo tidied; exit 0' TERM
touch "$SLURM_JOB_ID.ready"
sleep 300 &
wait
END
check 'submit tidy && await test -e $id.ready && scancel $id && outcome $id && grep tidied slurm-$id.out'
check 'submit tidy && await test -e $id.ready && scancel -b -s TERM $id && outcome $id'
check 'submit tidy && await test -e $id.ready && scancel $id -s KILL && outcome $id'
check 'submit -H tidy && scancel $id && outcome $id'

left() { squeue -h -r -t PD,R -o %j:%K | sort | xargs; }
for name in a b c d e; do
    submit -H -J $name --wrap true
done
check 'scancel $id $((id - 1)) && left'
check 'scancel -n a && left'
check 'scancel --name=b --state=RUNNING && left'
submit -H -J elsewhere -p other --wrap true
check 'scancel -p other && left'
submit -H -J array -a 0-9 --wrap true
check 'scancel ${id}_3 && left'
check 'scancel "${id}_[5-7]" && left'
check 'scancel ${id}_0,${id}_1 && left'
check 'scancel ${id}_77; left'
check 'scancel --clusters=all $id && left'
submit -J runs --wrap 'sleep 300' && running "$id"
check 'scancel -t PD -u root && left'
check 'scancel --me && ended $id && left'
submit -J array -a 0-1 --wrap 'touch began$SLURM_ARRAY_TASK_ID; sleep 300'
check 'await test -e began0 -a -e began1 && scancel ${id}_0 && await prints array:1 left'
scancel "$id"
