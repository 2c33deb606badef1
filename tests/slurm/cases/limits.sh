# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# Time limits. Slurm's shortest is a minute, and it looks twice a minute.
patience=120
script listen <<'END'
trap 'echo $1 got USR1' USR1
trap 'echo $1 got TERM; exit 0' TERM
while :; do sleep 1 & wait; done
END
script listeners <<'END'
srun ./listen rank &
source ./listen shell
END
submit -t1 --wrap 'sleep 300' && plain=$id
submit -t1 --signal=USR1@30 listeners && steps=$id
submit -t1 --signal=B:USR1@30 listeners && shell=$id
submit -t1 -N2 --wrap 'srun sleep 300' && gang=$id
submit -t1 -d "afternotok:$plain" --wrap true && after=$id
check 'outcome $plain'
check 'grep -c "DUE TO TIME LIMIT" slurm-$plain.out'
check 'squeue -h -t all -j $plain -o "%t %T %r"'
check 'outcome $steps && grep "got USR1" slurm-$steps.out'
check 'outcome $shell && grep "got USR1" slurm-$shell.out'
check 'grep "shell got TERM" slurm-$shell.out'
check 'outcome $gang'
check 'outcome $after'
