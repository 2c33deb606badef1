# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# squeue, sacct and scontrol show job. Arrays come last, since Slurm gives their elements the next ids.
export SBATCH_ACCOUNT=default
seconds() { sed -E 's/(^| )[0-4]:[0-9]{2}( |$)/\1M:SS\2/'; }
submit -J fine --mem=100 -w n1 -t 10 --wrap true && ended "$id"
submit -J failed --mem=100 -w n2 -t 10 --wrap 'exit 3' && ended "$id"
submit -J dropped --mem=100 -H -t 10 --wrap true && scancel "$id"
submit -J a-rather-long-name --mem=1G -N2 -n4 --gres=gpu:1 -t 1-2:03 --comment 'a comment' --wrap 'sleep 300' && running "$id"
submit -J second -p other -A other --mem=1536 -w n2 -t 90 -o out-%j -e err --wrap 'sleep 300' && running "$id"
submit -J large --mem=100 -c4 -t 10 --wrap true
submit -J dependent --mem=100 -t 10 -d afterok:4 --wrap true
submit -J array --mem=4G -H -t 10 -a 0-3,7%2 --wrap true
await prints Resources squeue -h -j 6 -o %r
all=1,2,3,4,5,6,7,8
await prints 8 eval 'sacct -nX -j $all | wc -l'

while IFS= read -r command; do
    check "$command"
done <<'END'
squeue | seconds
squeue -S i | seconds
squeue -l -S i | seconds
squeue -r -S i -o '%i %t'
squeue -h -t all -S i -o '%i %t %T'
squeue -h -S -i -o %i
squeue -h -S j -o %j
squeue -h -S P,-t,i -o '%P %t %i'
squeue -h -S i -t PD -o %i
squeue -h -S i -t running,CD -o %i
squeue -h -S i -u root -o %i
squeue -h -S i --me -o %i
squeue -h -S i -p other -o %i
squeue -h -S i -A other -o %i
squeue -h -S i -w n1 -o %i
squeue -h -S i -n second,large -o %i
squeue -h -S i --job 4,5 --format='%i %t'
squeue -h -j 8_2 -o '%i %K'
squeue '--format=%i|%T' --states=all --noheader --name failed
squeue -j 4 -o '%5j|%.5j|%30j|%.30j|%j|%%|%.3i.'
squeue -j 4 -o '%.18i %.9P %.8j %.8u %.2t %.6D %R'
squeue -j 4 -O jobid,name,state,numnodes
squeue -j 4 -O 'JobID:6,Name:.25,StateCompact:3,TimeLimit:|,NodeList:'
squeue -j 4 -O tres-alloc:60,tres-per-node,numtasks,numcpus,username,batchhost
squeue -j 7 --start
sacct -X -j 1,2,4,5,6,7,8
sacct -j 1
sacct -X -b -j 1,2,4,6
sacct -X -j 1 -p
sacct -X -j 1 -P --delimiter=,
sacct -X --noheader --format=jobid,state%20 --job 1,2,3,4
sacct -X -o JobID,State,NodeList --parsable2 -j 2 -j 4 -j 8
sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State --starttime $(date -d -2days +%FT%H:00) --endtime now --name fine
sacct -j 4 -n -X -o nodelist%-20
sacct -X -j 4 -o jobname%5,state%-25,account%25,jobid%3
sacct -nXP -o jobid -s F,CD -S now-1hour -E now
sacct -nXP -o jobid -s R
sacct -nXP -o jobid -r other
sacct -nXP -o jobid -A other
sacct -nXP -o jobid -N n1
sacct -nXP -o jobid -u root -S today
sacct -nXP -o jobid -a -S 2020-01-01 -E 2020-01-02
sacct -nXP -o reqmem -j 4,5 --units=M
sacct -nXP -o reqmem -j 4,5 --units=G
SACCT_FORMAT=jobid,state sacct -X -j 1
SQUEUE_FORMAT='%i %j' squeue -j 4
SLURM_TIME_FORMAT=%Y squeue -h -j 4 -o %V
END
for field in a A b B c C D e E f F j k K l m n N o P q r R S u U v V x Z; do
    check "squeue -S i -t all -o %$field"
done
for field in JobIDRaw JobName User UID Group Account Partition Cluster QOS State ExitCode DerivedExitCode Submit End Elapsed \
    Timelimit TimelimitRaw NNodes NCPUS NTasks ReqCPUS AllocCPUS ReqNodes AllocNodes ReqMem ReqTRES AllocTRES NodeList Comment WorkDir; do
    check "sacct -XP -j $all -o $field"
    check "sacct -X -o $field -j 99999"
done
# Slurm's record of a job that was cancelled while held depends on when its accounting caught up.
check 'sacct -XP -j 1,2,4,5,7 -o Start'
check 'sacct -XP -j 1,2,4,5 -o Reason'
for job in 2 5 7 8; do
    check "scontrol show job $job | xargs -n1 | grep -E '^(JobId|JobName|Array.*|UserId|Account|JobState|Reason|Dependency|Requeue|Restarts|ExitCode|TimeLimit|S.*tTime|Partition|NodeList|BatchHost|Num.*|CPUs/Task|MinMemoryNode|Command|WorkDir|Std.*)='"
done
check 'scontrol -o show job 4 | wc -l'
scancel 4 5 6 7 8
