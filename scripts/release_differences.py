"""Writes docs/release-differences.md from the table in mappings/releases/.

python -m scripts.release_differences
"""

import textwrap
from pathlib import Path

from oprun.compare.causes import DIAGNOSES
from oprun.compare.causes.diagnoses import ROUNDING_SLACK
from oprun.core.declaration import RELEASES
from oprun.releases import table
from oprun.releases.rows import Row

PAGE = Path(__file__).resolve().parents[1] / "docs" / "release-differences.md"
INTRODUCTION = """\
# Release differences

<!-- Generated from mappings/releases/table/ by `python -m scripts.release_differences`. -->

Where the CPU kernels of Paddle 1.8.5, 2.6.2 and 3.3.1 depart from oprun's [pooling](pooling.md)
and [tensor](tensor-ops.md) ops. Each row
has an id, which reports give as a `cause` and `--accept` takes. What is said of Paddle's GPU
kernels comes from their source and was not measured.

## `ref@RELEASE`

`ref@1.8.5`, `ref@2.6.2` and `ref@3.3.1` compute what that release does, with no Paddle installed:

```sh
oprun verify-all --device ref@3.3.1 --against ref@1.8.5 -k pool2d
```

They refuse what the release refuses, report `crash` where it always crashes, and return what it
returns for the calls that only oprun refuses. They skip, with the reason, an op or dtype that the
release lacks, a call on which it uses stray memory, the oneDNN calls of P24 and T37, and an op that
has been added to oprun but not to mappings/releases/table/dtypes.py.

`pytest -m "slow and peers" tests/releases` holds each model against the real release until 2,000
generated calls, forward and backward, have agreed. One disagreement fails it.

## How a cause is found

Each side of a mismatch is traced back to `ref`, and nothing is named unless both can be. Rows that
the two sides share are left out.

- A row is named if a model with the fewest rows switched on reproduces the whole output. That
  holds for your own kernels and for recorded cases too.
- Stray memory, a crash or an error cannot be reproduced. Such a row is named if its condition
  holds and the device is that very release.
- `--accept` passes a failure only if it names every cause. The result keeps them, with a note.

If no row fits, a diagnosis may:

| Diagnosis | Meaning | Given only if |
|---|---|---|
"""
EVIDENCE = {
    "tie-break": "Each window or target has one winner, which is a candidate. If the device has "
    "both the op and its gradient, they agree on it",
    "layout": "`ref` gives the whole output once channels first and last, or C and Fortran order, "
    "are mixed up",
    "rounding": f"The error is within {ROUNDING_SLACK} times the op's bound, or is that of a "
    "running sum, or of float64 worked out in float32. Never for values that are only moved or "
    "selected",
    "unwritten": "Every wrong element holds the fill byte, in two runs with different fills",
    "input-modified": "The input's bytes differ after the call. Accepting it does not excuse "
    "wrong outputs",
}


def _listed(names: tuple[str, ...]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _summary(row: Row) -> str:
    affected = [r for r in RELEASES if any(r in b.releases for b in row.behaviours)]
    cells = (f"[{row.id}](#{row.id.lower()})", row.title, ", ".join(affected) or "none")
    return f"| {' | '.join(cells)} | {row.trigger.value} |"


def _section(row: Row) -> str:
    facts = [
        ("Kernels", ", ".join(f"`{kernel}`" for kernel in row.kernels)),
        ("When", row.condition),
        *((_listed(behaviour.releases), behaviour.text) for behaviour in row.behaviours),
        ("Size", row.size),
        ("To keep the old result", row.keep_old),
    ]
    bullets = [f"- {name}: {text.rstrip('.')}." for name, text in facts if text]
    lines = [f"### {row.id}", "", f"**{row.title}.** {row.explanation}", "", *bullets]
    return "\n".join(
        textwrap.fill(line, 100, subsequent_indent="  " * line.startswith("- ")) for line in lines
    )


def page() -> str:
    rows = table.rows().values()
    diagnoses = [f"| `{name}` | {text} | {EVIDENCE[name]} |" for name, text in DIAGNOSES.items()]
    heading = ["| Id | Difference | On the CPU of | It takes |", "|---|---|---|---|"]
    parts = [
        INTRODUCTION + "\n".join(diagnoses),
        "## The rows",
        "\n".join([*heading, *map(_summary, rows)]),
        *map(_section, rows),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
