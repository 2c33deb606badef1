# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# Dependencies, holds and updates.
submit -H --wrap 'echo good >>order' && good=$id
submit -H --wrap 'echo bad >>order; exit 1' && bad=$id
submit -H --wrap true && dropped=$id
submit -H -a 0-1 --wrap 'exit $SLURM_ARRAY_TASK_ID' && array=$id
conditions=(afterok:good afterok:bad afternotok:good afternotok:bad afterany:bad after:good afterok:good:bad 'afterok:good,afterany:bad'
    'afterok:bad?afterok:good' afterany:dropped afterok:dropped afternotok:dropped afterok:array afterany:array afterok:array_0 good)
declare -A waiting
for condition in "${conditions[@]}"; do
    ids=$(sed "s/good/$good/; s/bad/$bad/; s/dropped/$dropped/; s/array/$array/" <<<"$condition")
    check "submit --kill-on-invalid-dep=yes -d \$ids --wrap true && squeue -h -j \$id -o %T # $condition"
    waiting[$condition]=$id
done
submit -d "afterok:$bad" --wrap true && never=$id
check 'squeue -h -j $good -o "%T %r"'
check 'await prints Dependency squeue -h -j $never -o %r'
check 'scontrol release $good,$bad $array'
scancel "$dropped"
for condition in "${conditions[@]}"; do
    [[ -z ${waiting[$condition]} ]] || check "outcome \${waiting['$condition']}"
done
check 'squeue -h -t all -j $never -o %T'
scancel "$never"
check 'job -d afterok:$good --wrap "echo after an ended job"'

script turn <<'END'
echo "start $1" >>turns
sleep 1
echo "end $1" >>turns
END
check 'for n in 1 2 3; do submit -J single -d singleton turn $n; done; ended $id; cat turns'
check 'rm turns; submit -a 1-3%1 --wrap "./turn \$SLURM_ARRAY_TASK_ID"; ended $id; cat turns'
check 'submit -a 0-1 --wrap true && submit -a 0-1 -d aftercorr:$id --wrap true && outcome $id 2'

submit -N2 --exclusive --wrap 'sleep 300' && blocker=$id && running "$id"
submit -t 5 --wrap 'echo ran'
check 'scontrol hold $id && squeue -h -j $id -o %T'
check 'scontrol update jobid=$id timelimit=20 && squeue -h -j $id -o %l'
check 'scontrol update JobId=$id TimeLimit=+10 && squeue -h -j $id -o %l'
check 'scontrol update job=$id partition=other && squeue -h -j $id -o %P'
check 'scontrol update jobid=$id name=renamed && squeue -h -j $id -o %j'
check 'scancel $blocker && ended $blocker && sleep 2 && squeue -h -j $id -o %T'
check 'scontrol release $id && ended $id && cat slurm-$id.out'
