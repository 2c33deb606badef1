"""Where Allotter is meant to differ from Slurm. docs/slurm.md tells users of these."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Difference:
    """In each of `cases`, a check whose command matches `command` has `ours` where Slurm's result matches `slurm`."""

    reason: str
    cases: str
    command: str
    slurm: str
    ours: str


SUCCESS = r"(?s)\A.*\[exit 0\]$"
FAILURE = r"\A\n\[exit \d+ with a message\]$"
REFUSED = "\n[exit 1 with a message]"
FIELDS = "|default|UNLIMITED|10M|1|1|(null)\n[exit 0]"

# fmt: off
DIFFERENCES = [
    # Submitting
    Difference("A script whose lines all end in CRLF is taken.",
               "directives", r"sh\\r\\n", FAILURE, "name\n[exit 0]"),
    Difference("So is one with a byte order mark.",
               "directives", r"\\xef\\xbb\\xbf", FAILURE, "sbatch\n[exit 0]"),
    Difference("A backslash quotes a space in a directive, as in a shell.",
               "directives", r"two\\\\ words", FAILURE, f"two words{FIELDS}"),
    Difference("A backslash in single quotes stays, as in a shell.",
               "directives", r"a\\\\b", r"\|ab$", r"|a\\b"),
    Difference("`-J=name` is read as whoever wrote it meant it.",
               "directives", "-J=name", "^=name", "name"),
    Difference("A memory option on the command line replaces another kind in the script.",
               "directives", "--mem-per-cpu=30", FAILURE, "script|other|1:00|30M|1|1|(null)\n[exit 0]"),
    Difference("--wrap in a script is refused, where Slurm drops it.",
               "directives", "#SBATCH --wrap", SUCCESS, "\n[exit 255 with a message]"),
    Difference("A --mem that could start no program counts as none, since Snakemake asks for it by mistake.",
               "directives", "--mem=2K ", "^1M$", "0"),
    Difference("#PBS lines are refused, since they are not read.",
               "directives", "#PBS", SUCCESS, REFUSED),
    Difference("Every bad command line exits with 255.",
               "refusals", r"-[nc] [0x] |^srun$", "exit 1 ", "exit 255 "),
    Difference("What cannot be honoured is refused.",
               "refusals", r"--tmp=|-N2 -a|--exclusive=user|--kill-on-invalid-dep=no", SUCCESS, REFUSED),
    Difference("A job that names an unknown model or job, or whose counts contradict each other, is refused.",
               "refusals", r"gpu:missing|afterok:99999|-n2 --ntasks-per-node=1 -N1", SUCCESS, REFUSED),
    Difference("A job that no node could hold is refused, even if it is submitted held.",
               "refusals directives", "--gres=gpu:3|--mem=1T", SUCCESS, REFUSED),
    Difference("There is no process manager interface.",
               "refusals", "--mpi=pmi2", "exit 0", "exit 255 with a message"),
    Difference("The version names the program.",
               "refusals", "--version", r"^slurm-wlm (.*)$", r"slurm \1 (allotter VERSION)"),
    Difference("Tasks are spread evenly over a job's nodes, where Slurm fills the first.",
               "variables", "-N2 -n4", r"=3,1$", "=2(x2)"),
    Difference("So the first node has fewer CPUs.",
               "variables", "-N2 -n4", "ON_NODE=3", "ON_NODE=2"),

    # Dependencies
    Difference("`?`, `aftercorr` and an array's element are refused.",
               "dependencies", r"^submit.*(\?|array_0|aftercorr)", SUCCESS, REFUSED),
    Difference("So those jobs have no outcome.",
               "dependencies", r"^outcome.*(\?|array_0)", SUCCESS, "not run"),
    Difference("A cancelled job has not failed.",
               "dependencies", "^outcome.*afternotok:dropped", "COMPLETED", "CANCELLED"),
    Difference("A job whose dependency can never hold is cancelled.",
               "dependencies", r"-t all -j \$never", "PENDING", "CANCELLED"),

    # In a job
    Difference("Slurm's own configuration and connections do not exist.",
               "variables", "", r"^SLURM_(CONF|WORKING_CLUSTER|LAUNCH_NODE_IPADDR|SRUN_COMM_.*|.*_PORT)=.*\n", ""),
    Difference("There are no heterogeneous jobs.",
               "variables", "", r"^SLURM_\w+_PACK_GROUP_0=.*\n", ""),
    Difference("A job without GPUs is kept from the node's.",
               "variables", "^job", r"\A(?!CUDA_VISIBLE|SLURM_ARRAY)", "CUDA_VISIBLE_DEVICES=\n"),
    Difference("A script from stdin has in SLURM_JOB_NAME the name that squeue shows.",
               "environment", r'NAME" \| job$', r"\A$", "sbatch"),
    Difference("A job whose directory is missing fails, and does not run in /tmp.",
               "files", "homeless", r"COMPLETED\|0:0", "FAILED|126:0"),
    Difference("A job whose files cannot be opened has an exit code, and no signal.",
               "files", "unwritable|unreadable", "0:53", "1:0"),
    Difference("`sbatch --wait` exits with 128 + N after signal N, as a shell does.",
               "files", r"-W.*kill -9", r"exit 1\]", "exit 137]"),
    Difference("A job whose srun is terminated is cancelled.",
               "srun", "interrupted terminated", "FAILED", "CANCELLED"),
    Difference("--multi-prog is refused.",
               "habits", "--multi-prog", SUCCESS, "\n[exit 1]"),
    Difference("A variable that is not UTF-8 is not passed on.",
               "habits", "^BYTES", "^ ff$", ""),
    Difference("Steps start only from inside their job.",
               "srun", "--jobid", SUCCESS, REFUSED),

    # Listing
    Difference("Users have no default account.",
               "variables", "", r"^SLURM_JOB_ACCOUNT=default\n", ""),
    Difference("Snakemake compares the whole state, so it is one word.",
               "listings", "state%20", "CANCELLED by 0", "     CANCELLED"),
    Difference("The same holds without columns.",
               "listings", "-o State$", "CANCELLED by 0", "CANCELLED"),
    Difference("A job that has ended waits for nothing.",
               "listings", "-o %r$", r"(?<=NonZeroExitCode\n)JobHeldUser", "None"),
    Difference("sacct has a job's comment before the job has ended.",
               "listings", "-o Comment$", r"^Comment$", "Comment\n\n\n\na comment"),
    Difference("sacct lists held and dependent jobs without -j too.",
               "listings", "-S today$", r"^4\n5\n6$", "3\n4\n5\n6\n7\n8_[0-3,7%2]"),
    Difference("Nextflow may pass this option of later releases.",
               "refusals", "--only-job-state", "exit 1 with a message", "exit 0"),
    Difference("The host list defaults to SLURM_JOB_NODELIST too.",
               "nodes", "^SLURM_JOB_NODELIST", r"\A$", "n1\nn2"),
    Difference("A bad host list is an error.",
               "nodes", r"n\[3-1\]", "exit 0", "exit 1 with a message"),

    # Changing
    Difference("An app's title cannot change.",
               "dependencies", "name=renamed", SUCCESS, REFUSED),
    Difference("A job's script is erased when it completes, so it cannot be requeued.",
               "requeue", r"requeue \$finished", SUCCESS, REFUSED),
    Difference("So it runs once.",
               "requeue", "cat ended", "run\nrun", "run"),
]
# fmt: on
