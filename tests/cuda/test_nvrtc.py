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
    assert log.count("Compiling entry function") >= len(template.instances) > 0
    spills = re.findall(r"properties for (\S+)\n.* (\d+) bytes spill stores", log)
    assert len(spills) >= len(template.instances)
    assert [name for name, spilled in spills if spilled != "0"] == []


@pytest.mark.nvrtc
def test_packs_move_in_one_access_each(toolkit):
    from oprun.cuda import nvrtc

    squares = [i for i in support.instances("transpose") if str(i) == "transpose_squares<u16, 8>"]
    ptx = nvrtc.compile_instances(squares, "sm_90").ptx
    accesses = re.findall(r"\b(?:ld|st)\.global\S*", ptx)
    assert len(accesses) == 16
    assert all(re.search(r"v2\..64|v4\..32|b128", access) for access in accesses), accesses


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kernel_in_the_source_is_declared(family):
    templates = support.templates(family)
    sources = {template.source.path: template.source for template in templates}
    assert set(Path(next(iter(sources))).parent.glob("*.cu")) <= set(sources)
    for source in sources.values():
        assert "".join(source.files.values()).count("__global__") == len(source.kernels)
        assert set(source.kernels) <= {template.name for template in templates}
