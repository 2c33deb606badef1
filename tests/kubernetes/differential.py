"""Checks that Allotter and the real kube-scheduler allow a new pod on exactly the same nodes.

Each node of a case has an extended resource that the case's other nodes lack. Asking for it tries that node
alone and, unlike node affinity, leaves the domains of topology spread as they are. A last round asks for none,
and must find an allowed node if there is one. ALLOTTER_BINARY names the binary.
"""

import argparse
import copy
import json
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

from cases import FEATURES, NAMESPACES, NODES, OVERHEAD, RUNTIME_CLASS, Case, quantities, slot
from cluster import Client, Json, condition, container, control_plane, node, path_of, pod, wait_for
from peer import SCHEDULERS, Scheduler, in_parallel

CASES = 16 * len(FEATURES)
SHARE_MIN = 0.15  # Of the nodes tried under a feature alone, both the allowed and the refused.
MIXED_SHARE_MIN = 0.05  # The same, where it meets other features.
ROUND_SECONDS_MAX = 300
LIST_PAUSE_SECONDS = 0.3
GRACE_SECONDS = 86_400
GATE = "gate"


@dataclass(frozen=True)
class Verdict:
    node: str | None
    reason: str
    message: str

    def __str__(self) -> str:
        return f"bound to {self.node}" if self.node else f"{self.reason}: {self.message}"


def build(api: Client, cases: list[Case]) -> None:
    for name, labels in NAMESPACES.items():
        api.create_namespace(name, labels=labels)
    runtime = {"metadata": {"name": RUNTIME_CLASS}, "handler": "runc", "overhead": {"podFixed": quantities(OVERHEAD)}}
    api.post("/apis/node.k8s.io/v1/runtimeclasses", runtime)
    api.create(node(GATE, resources={"pods": "1"}, labels={GATE: GATE}))
    in_parallel(api.create, (thing for case in cases for thing in case.nodes + case.bound + case.storage))

    def enter(phase: str, things: list[Json]) -> None:
        in_parallel(lambda thing: api.patch(f"{path_of(thing)}/status", {"status": {"phase": phase}}), things)

    enter("Bound", [thing for case in cases for thing in case.storage])
    enter("Succeeded", [thing for case in cases for thing in case.finished])
    in_parallel(
        lambda thing: api.send("DELETE", path_of(thing), {"gracePeriodSeconds": GRACE_SECONDS}),
        (thing for case in cases for thing in case.terminating),
    )


def catch_up(api: Client, scheduler: Scheduler) -> None:
    """Returns once the scheduler has seen every deletion so far, as it has reused the room of a later one."""
    holder, follower = pod("holder", nodeName=GATE), pod("follower", nodeSelector={GATE: GATE})

    def status() -> object:
        scheduler.check_alive()
        return condition(api.get(path_of(follower))).get("status")

    api.create(holder)
    api.create(follower)
    wait_for("a verdict at the gate", status, ROUND_SECONDS_MAX)
    api.delete(path_of(holder))
    wait_for("the gate's room to be reused", lambda: status() == "True", ROUND_SECONDS_MAX)
    api.delete(path_of(follower))


def await_verdicts(api: Client, scheduler: Scheduler, names: list[str]) -> list[Verdict]:
    """Waits until every pod with the label `new` is judged, and gives the verdicts on those named."""

    def decided() -> dict[str, Json] | None:
        time.sleep(LIST_PAUSE_SECONDS)
        scheduler.check_alive()
        listed = api.items("/api/v1/pods?labelSelector=new")
        return {each["metadata"]["name"]: each for each in listed} if all(map(condition, listed)) else None

    found = wait_for("a verdict on every new pod", decided, ROUND_SECONDS_MAX)
    return [
        Verdict(each["spec"].get("nodeName"), condition(each).get("reason", ""), condition(each).get("message", ""))
        for each in (found[name] for name in names)
    ]


def try_round(api: Client, scheduler: Scheduler, cases: list[Case], index: int | None) -> list[Verdict]:
    """Offers each case's new pod its node at `index`, or all its nodes."""
    pods = [copy.deepcopy(case.pod) for case in cases]
    for each in pods:
        each["metadata"]["labels"]["new"] = "true"
        if index is not None:
            each["spec"]["containers"].append(container("pin", {slot(index): "1"}))

    catch_up(api, scheduler)
    in_parallel(api.create, pods)
    verdicts = await_verdicts(api, scheduler, [case.name for case in cases])
    in_parallel(api.delete, map(path_of, pods))
    return verdicts


def allowed(verdicts: list[Verdict]) -> list[str]:
    return [verdict.node for verdict in verdicts[:NODES] if verdict.node]


def faults(verdicts: list[Verdict], reference: list[Verdict], reasons: Sequence[str] = ("Unschedulable",)) -> list[str]:
    found = [
        f"node {index}: {ours}\n    kube-scheduler: {theirs}"
        for index, (ours, theirs) in enumerate(zip(verdicts[:NODES], reference[:NODES], strict=True))
        if ours.node != theirs.node
    ]
    chosen = verdicts[NODES].node
    if (chosen or allowed(reference)) and chosen not in allowed(reference):
        found.append(f"any node: {verdicts[NODES]}\n    kube-scheduler allows {allowed(reference)}")
    # A refusal for any other reason agrees only by luck.
    found += {str(verdict) for verdict in verdicts if not verdict.node and verdict.reason not in reasons}
    return found


def tame_features(cases: list[Case], reference: list[list[Verdict]]) -> list[str]:
    """Prints the share of nodes allowed under each feature, and returns those that hardly test both answers."""
    tame = []
    print(f"{'Nodes allowed':20} {'alone':>6} {'mixed':>6}")
    for feature in FEATURES:
        alone: list[float] = []
        mixed: list[float] = []
        for case, verdicts in zip(cases, reference, strict=True):
            if feature in case.features:
                (alone if case.features == [feature] else mixed).append(len(allowed(verdicts)) / NODES)
        alone_share, mixed_share = sum(alone) / len(alone), sum(mixed) / len(mixed)
        print(f"{feature:20} {alone_share:6.0%} {mixed_share:6.0%}")
        if min(alone_share, 1 - alone_share) < SHARE_MIN or min(mixed_share, 1 - mixed_share) < MIXED_SHARE_MIN:
            tame.append(feature)
    return tame


def describe(case: Case) -> None:
    for thing in [*case.nodes, *case.storage, *case.bound, case.pod]:
        state = "terminating " if thing in case.terminating else "finished " if thing in case.finished else ""
        print(f"  {state}{json.dumps(thing)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=CASES, help="how many (default: %(default)s)")
    parser.add_argument("--only", type=int, nargs="+", metavar="CASE", help="run and print just these cases")
    parser.add_argument("--subject", choices=SCHEDULERS, default="allotter", help="kube-scheduler checks the method")
    options = parser.parse_args()
    if options.cases < CASES:
        parser.error(f"fewer than {CASES} cases do not cover the features; choose some with --only")
    cases = [Case(options.seed, number) for number in options.only or range(options.cases)]

    answers = []
    with control_plane() as plane:
        build(plane.admin, cases)
        for name in ("kube-scheduler", options.subject):
            started = time.monotonic()
            with SCHEDULERS[name](plane) as scheduler:
                rounds = [try_round(plane.admin, scheduler, cases, index) for index in [*range(NODES), None]]
            answers.append([list(verdicts) for verdicts in zip(*rounds, strict=True)])
            print(f"{name} answered in {time.monotonic() - started:.0f} s", flush=True)
    reference, subject = answers

    failed = 0
    for case, ours, theirs in zip(cases, subject, reference, strict=True):
        found = faults(ours, theirs)
        failed += bool(found)
        if found or options.only:
            print(f"case {case.number} ({', '.join(case.features)}) allows {allowed(theirs)}", *found, sep="\n  ")
        if options.only:
            describe(case)
    tame = [] if options.only else tame_features(cases, reference)
    if tame:
        print(f"too one-sided to test anything: {', '.join(tame)}")
    print(f"{len(cases) - failed} of {len(cases)} cases of seed {options.seed} agree")
    return 1 if failed or tame else 0


if __name__ == "__main__":
    sys.exit(main())
