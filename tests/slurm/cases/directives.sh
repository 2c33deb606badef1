# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# #SBATCH lines as people write them, and what overrides them.
fields='%j|%P|%l|%m|%C|%D|%k'
# Submits a script that has these lines after its first two.
lines() {
    printf '%b\n' '#!/bin/bash' '#SBATCH --mem=10' "$@" true >job.sh
    held "$fields" job.sh
}

while IFS= read -r text; do
    check "lines ${text@Q}"
done <<'END'
#SBATCH -J name
#SBATCH -Jname
#SBATCH --job-name name
#SBATCH --job-name=name
#SBATCH --job=name --part=other
#SBATCH -J=name
#SBATCH --job-name="two words"
#SBATCH --job-name='two words'
#SBATCH --job-name=two\\ words
#SBATCH --job-name=two words
#SBATCH --job-name = name
#SBATCH --comment="it's" -J 'a"b'
#SBATCH --comment='a'"'"'b'
#SBATCH --comment="a\\"b"
#SBATCH --comment='a\\b'
#SBATCH --comment="unclosed
#SBATCH --comment=""
#SBATCH --comment="a # b"
#SBATCH -J name # it's a comment -c 2
#SBATCH -J name#comment
#SBATCH -J a\\#b
#SBATCH -J $USER-~-*
#SBATCH -J nf-align_(1)
#SBATCH -J größe
#SBATCH\t-J\tname\t
#SBATCH   -c 2   -t 5   -p other
#SBATCH-J name
#SBATCH
#SBATCH # nothing
#SBATCHX -J name
##SBATCH -J name
# SBATCH -J name
#sbatch -J name
 #SBATCH -J name
#SLURM -J name
\n# a comment\n\n   \n  # another\n#SBATCH -J name
set -e\n#SBATCH -J late
#SBATCH -J first\n#SBATCH -J second
#SBATCH -J name \\\n#SBATCH -c 2
#SBATCH -J\n#SBATCH name
#SBATCH -J name\r
#SBATCH --nonsense
#SBATCH –J name
#SBATCH -t
#SBATCH --wrap=true
#PBS -N name
#SBATCH -N 2 --ntasks-per-node 3
#SBATCH --nodes=1-2
END
for time in 5 5:30 1:02:03 2-3 2-3:04 2-03:04:05 0 90:00 100:00:00 UNLIMITED infinite -1 0:01 1.5 1h 1:2:3:4; do
    check "held %l --time=$time --wrap true"
done
for size in 100 100M 100MB 4g 4GB 1536M 2K 20480k 10241K 0 1.5G 4GiB 4Gi 1T -1; do
    check "held %m --mem=$size --wrap true"
done
for indices in 3 0-3 1,3,7 0-9:3 0-9%2 7,1-2,2 1-3,4 '[1-3]' 0-0%1 3-1 1- a 0-3%0 0-3:0; do
    check "held %K --array='$indices' --wrap true"
done

printf '#!/bin/sh\n#SBATCH -J script -t 1 -p other --mem 10\n' >job.sh
check 'SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=2 held "$fields" job.sh'
check 'SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=2 held "$fields" -J line job.sh'
check 'SBATCH_MEM_PER_NODE=20 SBATCH_ACCOUNT=other held "%m %a" job.sh'
check 'SBATCH_ARRAY_INX=1-2 SBATCH_GRES=gpu:1 held "%K %b" job.sh'
check 'SBATCH_TIMELIMIT=never held %l job.sh'
check 'SLURM_JOB_NAME=outer SLURM_NTASKS=3 held "%j %C" --wrap true'
check 'held "$fields" --mem-per-cpu=30 job.sh'
check 'held "$fields" job.sh -J argument'
check 'held "$fields" -- "$PWD/job.sh"'
check 'printf "#!/bin/sh\r\n#SBATCH -J name\r\ntrue\r\n" | held %j'
check 'printf "\xef\xbb\xbf#!/bin/sh\ntrue\n" | held %j'
check 'printf "\n#!/bin/sh\ntrue\n" | held %j'
check 'printf "#!/bin/sh\n#SBATCH -J name" | held %j'
check 'printf "#!/bin/sh\n# caf\xe9\n#SBATCH -J name\n" | held %j'
check 'printf "#!/bin/sh\n\0" | held %j'
