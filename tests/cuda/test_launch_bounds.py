"""A card refuses a block larger than `__launch_bounds__`, which mean nothing to the shim."""

import re

import pytest

from oprun.cuda import Card
from oprun.cuda.parameters import LaunchError
from oprun.cuda.seam import Rehearsal
from tests.cuda import support
from tests.cuda.support import FAMILIES
from tests.cuda.test_nvrtc import TEMPLATES


@pytest.mark.sweep
@pytest.mark.parametrize("multiprocessors", [2, 132])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_path_launches_within_the_bounds(family, multiprocessors):
    backend, widest = Rehearsal(multiprocessors), {}
    for call in support.path_calls(family):
        for device in support.every_path(backend, call):
            for instance, _, threads, _ in device.rehearse(call).launches:
                widest[instance.template] = max(widest.get(instance.template, 0), threads)
    for template in support.templates(family):
        assert widest[template] <= template.launch_bound, template.name


def test_a_block_over_the_bound_is_refused_on_any_backend():
    instance = support.instances("pool")[0]
    bound = instance.template.launch_bound
    with pytest.raises(LaunchError, match=f"__launch_bounds__ allow {bound}"):
        Card(Rehearsal(2)).launch(instance, 1, bound + 32)


@pytest.mark.nvrtc
@pytest.mark.parametrize("template", TEMPLATES)
def test_the_compiler_reads_the_same_bound(toolkit, template):
    from oprun.cuda import nvrtc

    ptx = nvrtc.compile_instances([next(iter(template.instances.values()))], "sm_90").ptx
    assert str(template.launch_bound) in re.findall(r"\.maxntid (\d+)", ptx)
