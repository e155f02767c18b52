"""What the CUDA tests and the card check share: the kernels that ship, and ways to reach them."""

import importlib
import pkgutil
import random

from oprun import cases, catalog
from oprun.cuda import Template, Threshold
from oprun.cuda.card import MAX_BLOCKS, MAX_INT32_SIZE
from oprun.devices.gpu import Gpu
from tests.support import TUNED_CASES, TUNED_KERNELS


def modules_in(package):
    path = importlib.import_module(package).__path__
    return [module.name for module in pkgutil.iter_modules(path)]


FAMILIES = [
    module.name
    for module in pkgutil.iter_modules(importlib.import_module("oprun.ops").__path__)
    if module.ispkg and "gpu" in modules_in(f"oprun.ops.{module.name}")
]


def declared(family, kind):
    """The module-level values of one kind in a family's gpu/."""
    modules = catalog.modules(f"oprun.ops.{family}.gpu")
    values = (value for module in modules for value in vars(module).values())
    return list(dict.fromkeys(value for value in values if isinstance(value, kind)))


def templates(family):
    return declared(family, Template)


def instances(family):
    return [instance for template in templates(family) for instance in template.instances.values()]


def kernels(family):
    homes = {
        k: catalog.implementation(k, "gpu").function.__module__ for k in TUNED_KERNELS.values()
    }
    return [kernel for kernel, module in homes.items() if module.split(".")[2] == family]


def bundled_cases(family):
    names = {kernel.name for kernel in kernels(family)}
    return [case for case in map(cases.load, TUNED_CASES) if case.call.kernel.name in names]


def path_calls(family):
    return importlib.import_module(f"tests.cuda.paths.{family}").calls()


class Lowered(dict):
    """Lowers the thresholds that `choose` picks, and notes every one that a call asks for."""

    def __init__(self, choose):
        self.choose = choose
        self.consulted = []

    def get(self, threshold: Threshold, default):
        self.consulted.append(threshold)
        return threshold.lowered if self.choose(threshold) else default


def lowered(backend, *thresholds):
    return Gpu("gpu", backend, {threshold: threshold.lowered for threshold in thresholds})


def randomly_lowered(backend, seed):
    rng, choices = random.Random(seed), {}

    def choose(threshold):
        return choices.setdefault(
            threshold, rng.random() < (0.25 if threshold is MAX_INT32_SIZE else 0.6)
        )

    return Gpu("gpu", backend, Lowered(choose))


def every_path(backend, call):
    """A device for each different set of launches that lowering thresholds can give this call.

    All but the first have their grid capped too, so that blocks loop.
    """
    plans, pending, seen = {}, [frozenset()], {frozenset()}
    for chosen in pending:
        thresholds = Lowered(chosen.__contains__)
        launches = Gpu("gpu", backend, thresholds).rehearse(call).launches
        plan = tuple(
            (*launch, *(a.tobytes() for a in arguments)) for *launch, arguments in launches
        )
        plans.setdefault(plan, chosen)
        for threshold in thresholds.consulted:
            if threshold is not MAX_BLOCKS and chosen | {threshold} not in seen:
                seen.add(chosen | {threshold})
                pending.append(chosen | {threshold})
    capped = [lowered(backend, MAX_BLOCKS, *chosen) for chosen in plans.values()]
    return [lowered(backend), *capped]
