"""A campaign for each op on each device, gathered into one run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from oprun import cases, catalog
from oprun.checks.context import Context
from oprun.checks.fuzz.campaign import Campaign
from oprun.checks.fuzz.plan import Plan
from oprun.checks.fuzz.symptoms import elements
from oprun.checks.gaps import idle_devices, is_worth_trying, passed_over
from oprun.checks.verify import Criteria
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.tensors import DType
from oprun.results import Run

_REF_ALONE = (
    "anything on ref (it has nothing to be compared with; name another device with --device, "
    "such as ref@RELEASE, paddle@PYTHON or FILE.py)"
)


def plans_for(
    ops: Sequence[str], seed: int, count: int, large: bool, dtypes: Sequence[DType]
) -> list[Plan]:
    """One for each op that takes any of `dtypes`, or for each op if none is given."""
    takes = {name: catalog.signature(name).kernel.dtypes for name in ops}
    for dtype in dtypes:
        if not any(dtype in taken for taken in takes.values()):
            names = dict.fromkeys(each.name for taken in takes.values() for each in taken)
            lacks = f"{ops[0]} does not take" if len(ops) == 1 else "no op takes"
            raise InputError(f"{lacks} {dtype}; choose from {', '.join(names)}")
    plans = (Plan(name, seed, count, large, tuple(dtypes)) for name in takes)
    return [plan for plan in plans if plan.menu().offered]


def fuzz(
    context: Context,
    plans: Sequence[Plan],
    device_names: Sequence[str],
    criteria: Criteria,
    *,
    output: Path | None,
    force: bool,
) -> Run:
    """Each shrunk failure is saved under `output`, if that is given."""
    run, devices = context.run, context.open_all(device_names)
    run.totals["failures"] = []
    for device in devices:
        if device.identity == "ref" and criteria.against is None and len(devices) == 1:
            run.unchecked.append(_REF_ALONE)
            continue
        is_sweep = len(plans) > 1
        left = {
            p.op for p in plans if is_sweep and not is_worth_trying(p.op, device, criteria.against)
        }
        run.notes += passed_over(left, device)
        proven: set[DType] = set()
        tried = [plan for plan in plans if plan.op not in left]
        if not device.on_card:  # A card would make all the calls twice before it began.
            device.warm_up(_last_first(tried))
        for plan in tried:
            campaign = Campaign(plan, device, criteria)
            with context.noting_bad_input():
                rounds = plan.rounds(campaign.menu)
                campaign.explore(context.track(rounds, plan.op, plan.round_count))
            proven.update(campaign.menu.proven)
            _report(context, campaign, output, force)
        named = dict.fromkeys(dtype for plan in plans for dtype in plan.dtypes)
        run.unchecked += [f"{x} on {device.name}" for x in named if proven and x not in proven]
    run.unchecked += idle_devices(run.results, device_names)
    return run


def _last_first(plans: Sequence[Plan]) -> Iterator[Call]:
    for plan in reversed(plans):
        rounds = replace(plan, large=False).rounds()
        yield from reversed([each.call for calls in rounds for each in calls])


def _report(context: Context, campaign: Campaign, output: Path | None, force: bool) -> None:
    run, plan, device = context.run, campaign.plan, campaign.device.name
    for symptom in context.track(campaign.counts, f"shrinking {plan.op}"):
        shrunk: list[dict[str, Any]] = []
        for case, result in campaign.findings(symptom):
            shrunk.append({"case": case.name, "elements": elements(case.call)})
            if output is None:
                continue
            # With several devices, two may fail on one call in ways that shrink differently.
            taken = sum(r.op == result.op and r.case == case.name for r in run.results)
            folder = output / result.op / (f"{case.name}-{taken + 1}" if taken else case.name)
            with context.noting_bad_input():
                cases.save(case, folder, force=force)
                result.rerun = context.rerun_case(folder, device)
        kind = {"op": symptom.op, "device": device, "status": symptom.status}
        calls = campaign.counts[symptom]
        run.totals["failures"].append(
            kind | {"cause": symptom.cause, "calls": calls, "shrunk": shrunk}
        )
    for number, result in campaign.results:
        extent = [str(number)] if number <= plan.cases else [str(plan.cases), "--large"]
        extent += [word for dtype in plan.dtypes for word in ("--dtype", dtype.name)]
        arguments = ("fuzz", plan.op, "--seed", str(plan.seed), "--cases", *extent)
        result.rerun = result.rerun or context.rerun(*arguments, device=device)
        run.results.append(result)
    run.notes += campaign.notes
    run.unchecked += campaign.one_sided.gaps()
