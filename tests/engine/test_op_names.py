"""What is particular to an op is a field of its spec, its rule or a row."""

import ast

from oprun import catalog
from oprun.releases import table
from tests.support import ROOT

# The workers hold each framework's own ops, and jit/ names LLVM's instructions.
EXEMPT = ("workers", "jit")
# These are also words of commands, file formats and NumPy.
WORDS = {"all", "any", "fc", "scale", "shape", "sign"}


def test_the_engine_names_no_op_and_no_row():
    own_rows = [name for name, row in table.rows().items() if row.kernels]
    names = {*catalog.rules(), *catalog.kernels(), *own_rows} - WORDS
    found = {
        (str(path.relative_to(ROOT)), node.value)
        for path in (ROOT / "oprun").rglob("*.py")
        if path.relative_to(ROOT).parts[1] not in EXEMPT
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and node.value in names
    }
    assert not found, sorted(found)
