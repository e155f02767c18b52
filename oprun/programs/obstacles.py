"""Which release saved a program, and what keeps another from loading or running it."""

from oprun import catalog
from oprun.core.declaration import RELEASES
from oprun.releases.targets import Release

from .formats.schema import ATTRIBUTE_KINDS
from .graph import Op, Program

_KINDS_AFTER_PADDLE_1 = frozenset(tuple(ATTRIBUTE_KINDS)[12:])
_PIR_FORMATS: dict[tuple[int, ...], int] = {(3, 0): 1, (3, 1): 2, (3, 2): 3, (3, 3): 4}
"""The version that each line writes, measured on its last patch. It reads earlier ones too."""


def obstacle(op: Op, measured: str) -> str | None:
    """Why the release cannot run an op, whatever its inputs."""
    if op.is_pir:
        # The headers do not list every op, so one that is in none of them may be in all.
        having = catalog.releases_in(catalog.measured("pir_ops").get(op.type, measured))
    else:
        having = catalog.releases_having(op.type)
    if not having:
        return (
            f"no measured release has a {op.type} op; it may be a custom op, or belong to "
            "another build, such as one for GPUs"
        )
    if measured not in having:
        span = " to ".join(dict.fromkeys((having[0], having[-1])))
        return f"Paddle {measured} cannot run {op.type}, which is in {span}"
    if measured == RELEASES[0]:
        for name, (kind, _) in op.attrs.items():
            if kind in _KINDS_AFTER_PADDLE_1:
                return f"Paddle {measured} cannot parse its attribute {name}, of the kind {kind}"
    return None


def writer(program: Program) -> str | None:
    """The release that saved it: as the file says, or going by its version of the PIR format."""
    if not program.is_pir:
        return program.writer
    line = next(
        (line for line, newest in _PIR_FORMATS.items() if newest >= program.pir_version), ()
    )
    return RELEASES[-1] if line in ((), max(_PIR_FORMATS)) else ".".join(map(str, line))


def format_obstacle(program: Program, target: Release) -> str | None:
    """Why the release cannot be trusted to read the file."""
    if not program.is_pir:
        return None
    if target.major < 3:
        return f"Paddle {target.name} cannot read PIR JSON; export the model again with it"
    newest = _PIR_FORMATS.get(target.numbers[:2], program.pir_version)
    if program.pir_version <= newest:
        return None
    return (
        f"The file has version {program.pir_version} of the PIR format, and Paddle {target.name} "
        f"knows none after {newest}. It opens the file all the same, and may then fail or crash "
        "on an op; export the model again with it"
    )
