"""Checks that Allotter and the real kube-scheduler allow a pod with resource claims on exactly the same nodes.

Each round offers every case's pod one of its nodes, and a last round offers all. Each allocation is then checked
against what the case knows of its devices. ALLOTTER_BINARY names the binary.
"""

import argparse
import copy
import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import claims
from cases import NODES
from cluster import HOSTNAME, Client, ControlPlane, Json, control_plane, path_of
from device_cases import NAMESPACE, RACK, Case, Claim, Device, Option
from differential import Verdict, allowed, await_verdicts, faults
from peer import SCHEDULERS, in_parallel
from world import name_of

CASES = 200
PEER = "kube-scheduler"
PEER_ERROR = "SchedulerError"
SHARE_MIN = 0.15  # Of the cases, those with no node allowed and those with some; of the nodes, both answers.
NEVER_ALLOWED = {"missing class", "failing selector"}
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


@dataclass(frozen=True)
class Outcome:
    """What became of a case in one round. `claims` has all of the case's, by name."""

    verdict: Verdict
    pod: Json
    claims: dict[str, Json]


def build(api: Client, cases: list[Case]) -> dict[str, Json]:
    """Makes all but the new pods and their new claims, and gives the allocated claims by name."""
    api.patch(f"/api/v1/namespaces/{NAMESPACE}", {"metadata": {"labels": claims.ADMIN_ACCESS}})
    in_parallel(api.create, (thing for case in cases for thing in case.fixtures()))
    in_parallel(
        lambda old: claims.allocate(
            api,
            api.create(old.claim),
            [old.device.id],
            old.node_selector(),
            *([api.create(old.pod)] if old.pod else []),
        ),
        (old for case in cases for old in case.allocated),
    )
    return {name_of(each): each for each in api.items(claims.claims_in(NAMESPACE))}


def try_round(
    plane: ControlPlane, name: str, cases: list[Case], index: int | None, before: dict[str, Json]
) -> list[Outcome]:
    """Each round has a new scheduler, since nothing else shows that one has seen the last round's devices freed."""
    api = plane.admin
    pods = [copy.deepcopy(case.pod) for case in cases]
    if index is not None:
        for case, each in zip(cases, pods, strict=True):
            each["spec"]["nodeSelector"][HOSTNAME] = name_of(case.nodes[index])
    in_parallel(api.create, [claim.published() for case in cases for claim in case.claims] + pods)
    with SCHEDULERS[name](plane) as scheduler:
        names = [case.name for case in cases]
        earlier, verdicts = None, await_verdicts(api, scheduler, names)
        while verdicts != earlier:  # A scheduler may try again after a write that failed.
            earlier, verdicts = verdicts, await_verdicts(api, scheduler, names)
    made = {name_of(each): each for each in api.items(f"{PODS}?labelSelector=new")}
    after = api.items(claims.claims_in(NAMESPACE))

    def reset(claim: Json) -> None:
        name = name_of(claim)
        if name not in before:
            claims.discard(api, claim)
        elif claim["status"] != before[name]["status"]:
            api.call("PUT", f"{claims.claims_in(NAMESPACE)}/{name}/status", {**claim, "status": before[name]["status"]})

    in_parallel(api.delete, map(path_of, pods))
    in_parallel(reset, after)
    by_case: dict[str, dict[str, Json]] = {case.name: {} for case in cases}
    for claim in after:
        by_case[name_of(claim).partition("-")[0]][name_of(claim)] = claim
    return [Outcome(verdict, made[each], by_case[each]) for each, verdict in zip(names, verdicts, strict=True)]


def covers(rule: Json, request: str) -> bool:
    """Whether a constraint or a config is about that request or subrequest."""
    return not rule.get("requests") or bool({request, request.partition("/")[0]} & set(rule["requests"]))


def selected_nodes(case: Case, selector: Json) -> set[str]:
    def passes(name: str, term: Json) -> bool:
        values = {"metadata.name": name, RACK: case.racks[name]}
        rules = term.get("matchFields", []) + term.get("matchExpressions", [])
        return bool(rules) and all(it["operator"] == "In" and values.get(it["key"]) in it["values"] for it in rules)

    return {name for name in case.racks if any(passes(name, term) for term in selector["nodeSelectorTerms"])}


def config_faults(claim: Claim, chosen: list[Option], written: list[Json]) -> Iterator[str]:
    sources = [each["source"] for each in written]
    if sources != sorted(sources, key=lambda source: source == "FromClaim"):
        yield "a class's config comes after the claim's, and so overrides it"
    of_classes = [each["opaque"] for option in chosen for each in option.of_class.config]
    for option in chosen:
        from_class, from_claim = (
            [each["opaque"] for each in written if each["source"] == source and covers(each, option.name)]
            for source in ("FromClass", "FromClaim")
        )
        if from_claim != [each["opaque"] for each in claim.config if covers(each, option.name)]:
            yield f"{option.name} has the wrong config from its claim"
        # kube-scheduler applies a class's config to the claim's other requests too.
        lacks = any(each["opaque"] not in from_class for each in option.of_class.config)
        if lacks or any(each not in of_classes for each in from_class):
            yield f"{option.name} has the wrong config from its class"


def allocation_faults(case: Case, claim: Claim, written: Json, node: str) -> Iterator[str]:
    given: dict[str, list[Device]] = {}
    for result in claims.results_of(written):
        device = case.devices.get(claims.id_of(result))
        if not device or node not in device.nodes or result.get("adminAccess"):
            yield f"{result} is no device for {node}"
            return
        given.setdefault(result["request"], []).append(device)
    chosen = [each for options in claim.requests.values() for each in options if each.name in given]
    if [each.name.partition("/")[0] for each in chosen] != list(claim.requests) or len(chosen) != len(given):
        yield f"the results are for {list(given)}, and not one for each request"
        return
    for option in chosen:
        matching = [each for each in case.devices.values() if node in each.nodes and option.accepts(each)]
        if len(given[option.name]) != (option.count or len(matching)):
            yield f"{option.name} has {len(given[option.name])} devices"
        yield from (
            f"{each.id} fails a selector of {option.name}" for each in given[option.name] if each not in matching
        )
    for rule in claim.constraints:
        bound = [each for request, some in given.items() if covers(rule, request) for each in some]
        values = [each.attributes().get(rule["matchAttribute"]) for each in bound]
        if None in values or any(value != values[0] for value in values):
            yield f"{rule} is broken by {values}"
    devices = [each for some in given.values() for each in some]
    allocation = claims.allocation_of(written)
    selector = allocation.get("nodeSelector")
    reach = (
        None
        if all("allNodes" in it.reach for it in devices)
        else set(case.racks).intersection(*(it.nodes for it in devices))
    )
    if (selected_nodes(case, selector) if selector else None) != reach:
        yield f"the nodeSelector is {selector}"
    yield from config_faults(claim, chosen, allocation["devices"].get("config", []))


def choices(claim: Json) -> set[str]:
    return {each["request"] for each in claims.results_of(claim)}


def write_faults(case: Case, outcome: Outcome, reference: list[Outcome], before: dict[str, Json]) -> Iterator[str]:
    node = outcome.verdict.node
    yield from (f"{each} is given twice" for each in claims.given_twice(outcome.claims.values()))
    for name, written in outcome.claims.items():
        is_used = bool(node) and (name not in before or name in case.shared)
        old = before.get(name, {}).get("status", {})
        consumers = old.get("reservedFor", []) + ([claims.consumer(outcome.pod)] if is_used else [])
        listed = written["status"].get("reservedFor", [])
        if len(listed) != len(consumers) or any(each not in listed for each in consumers):
            yield f"{name} is reserved for {listed}"
        if is_used and not claims.is_reserved(written, outcome.pod):
            yield f"{name} lacks its finalizer or its pod"
        if (name in before or not node) and written["status"].get("allocation") != old.get("allocation"):
            yield f"the allocation of {name} was changed"
    if not node:
        return
    peer = next((each for each in reference if each.verdict.node == node), None)
    for claim in case.claims:
        written = outcome.claims[claim.name]
        yield from (f"{claim.name}: {fault}" for fault in allocation_faults(case, claim, written, node))
        if peer and choices(written) != choices(peer.claims[claim.name]):
            yield f"{claim.name} chose {choices(written)}, and {PEER} {choices(peer.claims[claim.name])}"


def verdicts_of(outcomes: list[Outcome]) -> list[Verdict]:
    return [each.verdict for each in outcomes]


def is_one_sided(cases: list[Case], reference: list[list[Outcome]]) -> bool:
    """Prints the share of nodes allowed under each feature, and says whether an answer is hardly tested."""
    shares = {case: len(allowed(verdicts_of(theirs))) / NODES for case, theirs in zip(cases, reference, strict=True)}
    tame = []
    print(f"{'':20} {'Cases':>6} {'Nodes allowed':>14}")
    for feature in sorted({feature for case in cases for feature in case.features}):
        under = [share for case, share in shares.items() if feature in case.features]
        print(f"{feature:20} {len(under):6} {sum(under) / len(under):14.0%}")
        if feature not in NEVER_ALLOWED and not 0 < sum(under) < len(under):
            tame.append(feature)
    for what, share in (
        ("nodes allowed", sum(shares.values()) / len(cases)),
        ("cases with a node", sum(map(bool, shares.values())) / len(cases)),
    ):
        print(f"{what}: {share:.0%}")
        if min(share, 1 - share) < SHARE_MIN:
            tame.append(what)
    if tame:
        print(f"too one-sided to test anything: {', '.join(tame)}")
    return bool(tame)


def describe(case: Case, ours: list[Outcome], theirs: list[Outcome]) -> None:
    for thing in [*case.fixtures(), *(each.published() for each in case.claims), case.pod]:
        print(f"  {json.dumps(thing)}")
    for old in case.allocated:
        print(f"  {old.device.id} is allocated to {json.dumps(old.claim)} with the pod {json.dumps(old.pod)}")
    for who, outcomes in (("subject", ours), (PEER, theirs)):
        for each in outcomes:
            allocations = [claims.allocation_of(each.claims[claim.name]) for claim in case.claims]
            print(f"  {who}: {each.verdict} {json.dumps(allocations)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="that of the first case (default: %(default)s)")
    parser.add_argument("--cases", type=int, default=CASES, help="how many (default: %(default)s)")
    parser.add_argument("--only", type=int, nargs="+", metavar="SEED", help="run and print just these cases")
    parser.add_argument("--subject", choices=SCHEDULERS, default="allotter", help="kube-scheduler checks the method")
    options = parser.parse_args()
    cases = [Case(seed) for seed in options.only or range(options.seed, options.seed + options.cases)]
    if not cases or any(case.seed < 0 for case in cases):
        parser.error("give at least one case, and no negative seed")

    answers = []
    with control_plane() as plane:
        before = build(plane.admin, cases)
        for name, indices in ((PEER, [*range(NODES)]), (options.subject, [*range(NODES), None])):
            started = time.monotonic()
            rounds = [try_round(plane, name, cases, index, before) for index in indices]
            answers.append([list(outcomes) for outcomes in zip(*rounds, strict=True)])
            print(f"{name} answered in {time.monotonic() - started:.0f} s", flush=True)
    reference, subject = answers

    failed = 0
    for case, ours, theirs in zip(cases, subject, reference, strict=True):
        verdicts, peers = verdicts_of(ours), verdicts_of(theirs)
        if options.subject == PEER and verdicts[NODES].reason == PEER_ERROR:
            # An error on one node ends kube-scheduler's attempt on all, so it has no answer for the last round.
            verdicts[NODES] = max(verdicts[:NODES], key=lambda each: bool(each.node))
        found = faults(verdicts, peers, ["Unschedulable", PEER_ERROR] if options.subject == PEER else case.reasons)
        found += [f"{each.verdict}: {fault}" for each in ours for fault in write_faults(case, each, theirs, before)]
        failed += bool(found)
        if found or options.only:
            print(f"case {case.seed} ({', '.join(sorted(case.features))}) allows {allowed(peers)}", *found, sep="\n  ")
        if options.only:
            describe(case, ours, theirs)
    # A few cases may all fall on one side by chance.
    one_sided = len(cases) >= CASES and is_one_sided(cases, reference)
    print(f"{len(cases) - failed} of {len(cases)} cases agree")
    return 1 if failed or one_sided else 0


if __name__ == "__main__":
    sys.exit(main())
