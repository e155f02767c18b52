import pytest

from oprun.devices import open_device


@pytest.fixture(scope="package")
def paddle(peer_python):
    """Each release is started once."""
    devices = {}

    def device(release, *, onednn=False):
        if (release, onednn) not in devices:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("FLAGS_use_mkldnn", str(int(onednn)))
                devices[release, onednn] = open_device(f"paddle@{peer_python(release)}")
        return devices[release, onednn]

    yield device
    for each in devices.values():
        each.close()
