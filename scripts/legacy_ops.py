"""Regenerate mappings/legacy_ops.json from real Paddle installs.

    python scripts/legacy_ops.py PYTHON_OF_1.8.5 PYTHON_OF_2.6.2 PYTHON_OF_3.3.1

Give the interpreters oldest first. Each runs this file too, so it keeps to Python 3.7.
"""

import json
import subprocess
import sys
from pathlib import Path

TABLE = Path(__file__).parent.parent / "mappings" / "legacy_ops.json"


def survey():
    """This interpreter's release, the ops that it registers, and those with a kernel."""
    import paddle

    core = (paddle.base if hasattr(paddle, "base") else paddle.fluid).core
    with_kernel = {op for op, kernels in core._get_all_register_op_kernels().items() if kernels}
    if hasattr(core, "get_all_op_names"):
        with_kernel.update(core.get_all_op_names("phi"), core.get_all_op_names("fluid"))
        return paddle.__version__, sorted(core.get_all_op_names()), sorted(with_kernel)

    # Paddle 1 lists only its forward ops, but can be asked about any name.
    def is_registered(op):
        try:
            core.has_grad_op_maker(op)
        except core.EnforceNotMet:
            return False
        return True

    forward = [proto.type for proto in paddle.fluid.framework.get_all_op_protos()]
    names = {op + suffix for op in forward for suffix in ("", "_grad", "_grad2", "_grad_grad")}
    registered = filter(is_registered, names | with_kernel)
    return paddle.__version__, sorted(registered), sorted(with_kernel)


def table(interpreters):
    """For each op, the releases that can run it."""
    releases_by_op, had_kernel = {}, set()
    for python in interpreters:
        output = subprocess.check_output([python, __file__, "--survey"], text=True)
        release, registered, with_kernel = json.loads(output.splitlines()[-1])
        # Control flow never has a kernel, but an op that lost its kernel is only a name.
        for op in set(registered) - (had_kernel - set(with_kernel)):
            releases_by_op.setdefault(op, []).append(release)
        had_kernel.update(set(with_kernel) & set(registered))
    return dict(sorted(releases_by_op.items()))


if __name__ == "__main__":
    if sys.argv[1:] == ["--survey"]:
        print(json.dumps(survey()))
    elif len(sys.argv) < 2:
        sys.exit(__doc__)
    else:
        lines = [json.dumps({op: found})[1:-1] for op, found in table(sys.argv[1:]).items()]
        TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
