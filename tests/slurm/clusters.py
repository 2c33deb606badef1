"""An Allotter cluster and a Slurm cluster of one shape: the nodes n1 and n2, a default partition and `other`."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

NODES = {"n1": "127.0.0.2", "n2": "127.0.0.3"}
PATIENCE = float(os.environ.get("ALLOTTER_TEST_PATIENCE", "120"))

CONFIG = """
[[queue]]
name = "root.default"

[[queue]]
name = "root.other"
"""


@dataclass(frozen=True)
class Cluster:
    """A running cluster. A command that has `prefix` before it and `env` as its environment finds its `sbatch`."""

    directory: Path
    env: dict[str, str]
    prefix: tuple[str, ...] = ()

    def run(
        self, *command: str | Path, cwd: Path | None = None, stdin: str = "", timeout: float = PATIENCE
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*self.prefix, *command],
            cwd=cwd or self.directory,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def output(self, *command: str | Path, cwd: Path | None = None) -> str:
        """The stdout of a command that must succeed."""
        done = self.run(*command, cwd=cwd)
        assert done.returncode == 0, f"{command} exited with {done.returncode}: {done.stderr}"
        return done.stdout


def plain_environment(home: Path) -> dict[str, str]:
    return {"PATH": os.environ["PATH"], "HOME": str(home), "USER": "root", "LANG": "C.UTF-8", "TZ": "UTC"}


@contextmanager
def daemon(
    command: list[str], env: dict[str, str], log: Path, ready: Callable[[str], object], kill: bool = False
) -> Iterator[None]:
    """Runs a command until the context ends, which begins once `ready` holds of its log."""
    with log.open("w") as file:
        process = subprocess.Popen(command, env=env, cwd=log.parent, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + PATIENCE
        while not ready(log.read_text()):
            assert process.poll() is None and time.monotonic() < deadline, f"{command} failed: {log.read_text()}"
            time.sleep(0.05)
        yield
    finally:
        if kill:
            process.kill()
        else:
            process.terminate()
        process.wait(PATIENCE)


@contextmanager
def allotter_cluster(directory: Path) -> Iterator[Cluster]:
    """A server and two agents, each with its own host name, 4 CPUs, 8 GiB and 2 GPUs."""
    binary = os.environ["ALLOTTER_BINARY"]
    commands = directory / "bin"
    commands.mkdir(parents=True)
    (commands / "allotter").symlink_to(binary)
    (directory / "config.toml").write_text(CONFIG)
    env = plain_environment(directory) | {"PATH": f"{commands}:{os.environ['PATH']}"}
    subprocess.run([binary, "slurm", "install", commands], check=True, capture_output=True)

    with ExitStack() as stack:
        log = directory / "server.log"
        address = re.compile(r"listening on .*?(127\.0\.0\.1:\d+)\D")
        serve = [binary, "serve", "--config=config.toml", "--data-dir=server", "--listen=127.0.0.1:0"]
        stack.enter_context(daemon([*serve, "--no-local-node"], env, log, address.search))
        env["ALLOTTER_SERVER"] = f"http://{address.findall(log.read_text())[0]}"
        token = (directory / "server/admin.token").read_text().strip()
        cluster = Cluster(directory, env | {"ALLOTTER_TOKEN": token})

        for node, ip in NODES.items():
            token = cluster.output(binary, "token", "create", "--agent", node).strip()
            named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', node]
            agent = [binary, "agent", f"--name={node}", f"--address={ip}", f"--data-dir={node}", "--no-overcommit"]
            resources = ["--resource=cpu=4", "--resource=memory=8Gi", "--resource=gpu=2"]
            stack.enter_context(
                daemon(
                    [*named, *agent, *resources],
                    env | {"ALLOTTER_TOKEN": token},
                    directory / f"{node}.log",
                    lambda text: "this machine is the node" in text,
                )
            )
        yield cluster


@contextmanager
def slurm_cluster(directory: Path) -> Iterator[Cluster]:
    directory.mkdir(parents=True, exist_ok=True)
    env = plain_environment(directory)
    enter = directory / "enter"
    command = [str(Path(__file__).with_name("peer.sh")), os.environ["SLURM_PACKAGES"], str(directory)]
    with daemon(command, env, directory / "peer.log", lambda _: enter.exists(), kill=True):
        yield Cluster(directory, env, (str(enter),))
