"""The work of `oprun bench`: who takes part, and each workload's timings and verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from oprun.checks import gaps
from oprun.checks.baseline import Baseline
from oprun.checks.bench import Contest, benchmark, geometric_means
from oprun.checks.context import Context
from oprun.checks.workloads import Planned
from oprun.core.errors import DeviceError
from oprun.devices.base import Device, TunedDevice
from oprun.devices.outside import installed_peers
from oprun.environment import available_cores
from oprun.results import Run


def open_contest(
    context: Context,
    names: Sequence[str],
    *,
    against: str | None,
    all_peers: bool,
    threshold: float,
    for_baseline: bool,
    accept: frozenset[str],
) -> Contest:
    devices = [context.open(name) for name in dict.fromkeys(names)]
    named = [*devices, *([context.open(against)] if against else [])]
    peers: list[Device] = []
    if all_peers or (len(named) == 1 and not for_baseline):
        for on_card in sorted({device.on_card for device in devices}):
            for name in installed_peers(on_card=on_card) if all_peers or on_card else ["numpy"]:
                if name not in (*names, against):
                    try:
                        peers.append(context.open(name))
                    except DeviceError as error:
                        context.run.notes.append(f"{name} was not timed: {error}")
    cards = [device for device in named if device.on_card]
    copiers = {False: context.open("cpu")} if len(cards) < len(named) else {}
    if cards:
        own = [device for device in cards if isinstance(device, TunedDevice)]
        copiers[True] = own[0] if own else context.open("gpu")
    context.run.environment["cards"] = [copiers[True].describe()] if cards else []
    context.run.environment["threads"] = context.threads or available_cores()
    return Contest(
        devices, copiers, peers, named[-1] if against else None, threshold, for_baseline, accept
    )


def time_workloads(
    context: Context,
    planned: Sequence[Planned],
    contest: Contest,
    *,
    baseline: Baseline | None,
    gradients_of: str | None,
    arguments: Callable[[Planned], list[str]],
) -> Run:
    """`gradients_of` is the op of `--grad`. `arguments` gives the words that choose a workload."""
    run = context.run
    run.failing = (*run.failing, "slower")
    if baseline and (warning := baseline.warning(run.environment)):
        run.notes.append(warning)
    flags = ["--against", contest.against.name] if contest.against else []
    flags += ["--baseline", str(baseline.path)] if baseline else []
    flags += [f"--threshold={contest.threshold * 100:g}%"] if flags else []
    one_sided = gaps.OneSidedKernels(contest.against)
    asked = []
    for workload in context.track(planned, "timing"):
        if (case := workload.build()) is None:
            continue
        peers = [peer for peer in contest.peers if peer.offers(case.call.kernel)]
        results = benchmark(case, replace(contest, peers=peers))
        for device, result in zip(contest.devices, results, strict=False):
            if baseline and (gap := baseline.judge(result, contest.threshold)):
                run.unchecked.append(gap)
            one_sided.see(case, device, result)
            asked.append(result)
        for result in results:
            result.rerun = context.rerun(*arguments(workload), *flags, device=result.device)
        run.results += results

    run.totals["geometric_means"] = geometric_means(run.results)
    names = [device.name for device in contest.devices]
    # A peer's timings do not make up for those of the devices that were asked about.
    run.unchecked += [*gaps.idle_devices(asked, names), *one_sided.gaps()]
    if gradients_of:
        run.unchecked += gaps.missed_gradients(asked, names, gradients_of)
    return run
