# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# What is passed on from the submitter, and how the script is run.
script show <<'END'
echo "A=${A-unset} B=${B-unset} C=${C-unset} job=${SLURM_JOB_ID:+set}"
END
script arguments <<'END'
printf '<%s>\n' "$@"
END
export A='one two' B=$'x\ny'
mkdir sub

check 'job show'
for option in ALL NONE A A,C=3 ALL,C=3 ALL,A=new C=a=b; do
    check "job --export=$option show"
done
check 'SBATCH_EXPORT=NONE job show'
check 'job arguments "a b" "" -J --wrap=x \$HOME'
check 'job --wrap "pwd; umask; cat; echo \$SLURM_JOB_NAME"'
check '(umask 027 && job --wrap umask && stat -c %a "slurm-$id.out")'
check 'submit -D sub --wrap "pwd; echo \$SLURM_SUBMIT_DIR \$PWD" && ended $id && cat sub/slurm-$id.out'
check 'printf "#!/bin/sh\necho \$SLURM_JOB_NAME" | job'
check 'printf "#!/bin/sh\necho \$SLURM_JOB_NAME" | job /dev/stdin'
check 'printf "#!/usr/bin/env python3\nprint(6 * 7)" >plain && job plain'
check 'printf "#!/bin/bash -e\nfalse\necho reached" >strict && job strict'
check 'printf "#! /bin/sh\necho spaced" >spaced && job spaced'
check 'cp show gone && submit -H gone && rm gone && scontrol release $id && ended $id && cat slurm-$id.out'
check '{ cat show; yes "# padding" | head -n 60000; echo "echo end"; } >long; job long'
check 'RANK=5 MASTER_ADDR=mine job -N2 --wrap "echo \$RANK \$MASTER_ADDR \${WORLD_SIZE-unset}"'
check 'job -J outer --wrap "sbatch -W -o inner.out show >/dev/null" && cat inner.out'
