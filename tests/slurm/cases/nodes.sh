# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# sinfo, scontrol's other listings, sacctmgr and sshare.
node_keys() { xargs -n1 | grep -E '^(NodeName|CPUAlloc|CPUTot|Gres|RealMemory|AllocMem|State|Partitions|CfgTRES|AllocTRES)='; }
while IFS= read -r command; do
    check "$command"
done <<'END'
sinfo
sinfo -s
sinfo -N
sinfo -l
sinfo -N -l
sinfo -o %P
sinfo -h -o %R
sinfo -h -p other -o '%n %c %m %G'
sinfo -o '%20P|%.5a|%.10l|%.6D|%.6t|%N'
sinfo -O partition,nodes,cpus,memory,gres,statelong
sinfo -R
scontrol show hostnames 'n[1-3],gpu[08-10],x'
scontrol show hostname 'r[1-2]n[1,3]'
SLURM_JOB_NODELIST='n[1-2]' scontrol show hostnames
scontrol show hostnames
scontrol show hostnames 'n[3-1]'
scontrol show hostlist n1,n2,n3,n5,m01,m02,x
scontrol show hostlist n3,n1,n2
scontrol show hostlistsorted n3,n1,n2
scontrol show hostlist n9,n10,n011
scontrol show config | grep -E '^(MinJobAge|ClusterName) '
scontrol show config | grep -cE '^MaxArraySize += [0-9]+$'
scontrol show partition other | xargs -n1 | grep -E '^(PartitionName|Default|MaxTime|MaxNodes|Nodes|State|TotalCPUs|TotalNodes|TRES)='
scontrol show node n1 | node_keys
scontrol ping | grep -c 'is UP'
sacctmgr -n -s list user root format=account%20 | sort
sacctmgr -nP show account format=account | sort
sacctmgr -nP show qos format=name
sacctmgr -nP show cluster format=cluster
sshare -U --format Account%20 --noheader
END

submit -w n1 -c4 --mem=1G --wrap 'sleep 300' && running "$id"
submit -w n2 --gres=gpu:1 --mem=100 --wrap 'sleep 300' && running "$id"
check 'sinfo'
check 'sinfo -p other -o "%C %F %A"'
check 'sinfo -p other -N -o "%N %T %t %C"'
check 'sinfo -h -p other -t alloc -o %N'
check 'scontrol show node n2 | node_keys'
check 'scontrol update nodename=n2 state=drain reason="bad disk"'
check 'sinfo -p other -N -o "%N %T %t %E %C"'
scancel 1 2 && ended 1 && ended 2
check 'sinfo -p other -N -o "%N %T %t %E %C"'
check 'sinfo -R -o "%E %N"'
check 'scontrol update nodename=n2 state=resume'
check 'await prints idle sinfo -h -p other -o %T'
check 'scontrol update nodename=n2 state=drain'
