# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# Output files, their patterns, and final states.
script both <<'END'
echo out
echo err >&2
END
# Runs a job in a new directory, and prints the files that it leaves.
files() {
    (cd "$(mktemp -d -p .)" && submit "$@" && ended "$id" && grep -r '' . | LC_ALL=C sort -s -t: -k1,1)
}

check 'files ../both'
check 'files -o o ../both'
check 'files -e e ../both'
check 'files -o o -e e ../both'
check 'files -o same -e same ../both'
check 'files -o /dev/null -e e ../both'
check 'files -w n2 -J a.b -o %x_%u_%N_%n_%t_%s_%j_%J_%A_%a ../both'
check 'files -o %5j_%3t_%%_%%j_%z_% ../both'
check 'files -o "a\\%j" ../both'
check 'files -o "with space %j" ../both'
check 'files -N2 -n3 --wrap "srun -o %j_%s_%t.o -e %J_%n_%N.e ../both"'
check 'files -n2 --wrap "srun -l -o one echo hi; sort -o one one"'
check 'files -a 0-1 ../both'
check 'files -a 9-10 -o %3a.o -e %a.e ../both | cut -d: -f1'
check 'echo old >kept && submit -o kept --open-mode=append both && ended $id && cat kept'
check 'echo old, longer >cut && submit -o cut both && ended $id && cat cut'
check 'echo fed >input && job -i input --wrap cat'

submit --wrap true && fine=$id
submit --wrap 'exit 3' && failed=$id
submit --wrap 'exit 137' && high=$id
submit --wrap 'kill -9 $$' && killed=$id
submit --wrap 'srun false; true' && step_failed=$id
submit -N2 --wrap 'exit 4' && gang_failed=$id
submit -o missing/out both && unwritable=$id
submit -i missing both && unreadable=$id
submit -D /missing -o "$PWD/elsewhere" both && homeless=$id
submit <<<'#!/missing' && uninterpreted=$id
submit -a 0-2 --wrap 'exit $((SLURM_ARRAY_TASK_ID % 2))' && mixed=$id
for name in fine failed high killed step_failed gang_failed unwritable unreadable homeless uninterpreted; do
    check "outcome \$$name"
done
check 'outcome $mixed 3'
check 'sbatch -W --wrap "exit 3" | tr -d 0-9'
check 'sbatch -W --wrap "kill -9 \$\$" | tr -d 0-9'
check 'sbatch -W -a 0-2 --wrap "exit \$SLURM_ARRAY_TASK_ID" | tr -d 0-9'
