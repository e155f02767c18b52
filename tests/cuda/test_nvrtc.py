"""Everything that ships compiles with NVRTC, for an A100 and an H100."""

import re
from pathlib import Path

import pytest

from oprun.cuda.template import translation_unit
from tests.cuda import support
from tests.cuda.support import FAMILIES

TEMPLATES = [
    pytest.param(template, id=f"{family}-{template.name}")
    for family in FAMILIES
    for template in support.templates(family)
]


def compiler_log(template, arch):
    from oprun.cuda import nvrtc
    from tests.cuda.shim.build import built

    instances = list(template.instances.values())

    def build(folder):
        (folder / "log").write_text(nvrtc.compile_instances(instances, arch).log)

    key = (translation_unit(instances), template.source.files, nvrtc.OPTIONS, nvrtc.version())
    return (built(f"{template.name}-{arch}", key, build) / "log").read_text()


@pytest.mark.nvrtc
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_compiles_without_warnings_or_spills(toolkit, template, arch):
    log = compiler_log(template, arch)
    assert "warning" not in log
    assert log.count("Compiling entry function") == len(template.instances) > 0
    spills = re.findall(r"properties for (\S+)\n.* (\d+) bytes spill stores", log)
    assert len(spills) >= len(template.instances)
    assert [name for name, spilled in spills if spilled != "0"] == []


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kernel_in_the_source_is_declared(family):
    templates = support.templates(family)
    sources = {template.source.path: template.source for template in templates}
    assert set(Path(next(iter(sources))).parent.glob("*.cu")) <= set(sources)
    for source in sources.values():
        assert "".join(source.files.values()).count("__global__") == len(source.kernels)
        assert set(source.kernels) <= {template.name for template in templates}
