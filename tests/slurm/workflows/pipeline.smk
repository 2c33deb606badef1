"""Plain, group, array, GPU and multi-node jobs. Each writes down what Slurm's variables told it."""


localrules:
    pipeline,


rule pipeline:
    input:
        "plain.txt",
        "grouped.txt",
        expand("element-{number}.txt", number=[1, 2, 3]),
        "ranks.txt",


rule plain:
    output:
        "plain.txt",
    threads: 2
    resources:
        runtime=5,
    shell:
        "echo $SLURM_JOB_ID step=$SLURM_STEP_ID cpus=$SLURM_CPUS_PER_TASK >{output}"


rule first_of_group:
    input:
        "plain.txt",
    output:
        temp("first.txt"),
    group:
        "pair"
    shell:
        "echo $SLURM_JOB_ID >{output}"


rule second_of_group:
    input:
        "first.txt",
    output:
        "grouped.txt",
    group:
        "pair"
    shell:
        "(cat {input}; echo $SLURM_JOB_ID) >{output}"


rule element:
    output:
        "element-{number}.txt",
    shell:
        "echo $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID >{output}"


rule ranks:
    output:
        "ranks.txt",
    resources:
        mpi="srun",
        nodes=2,
        tasks=2,
    shell:
        "{resources.mpi} -n {resources.tasks} printenv SLURMD_NODENAME | sort >{output}"


rule gpu:
    output:
        "gpu.txt",
    resources:
        gpu=1,
    shell:
        "echo $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES >{output}"


rule failing:
    output:
        "failing.txt",
    shell:
        "echo $SLURM_JOB_ID >failing.id; echo the input is corrupt >&2; exit 3"


rule endless:
    output:
        "endless.txt",
    shell:
        "echo $SLURM_JOB_ID >endless.new; mv endless.new endless.id; sleep 600"
