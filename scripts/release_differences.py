"""Writes docs/release-differences.md, and a page for each family of mappings/ beside it.

python -m scripts.release_differences
"""

import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from oprun import catalog
from oprun.compare.causes import DIAGNOSES
from oprun.compare.causes.diagnoses import ROUNDING_SLACK
from oprun.core.declaration import RELEASES
from oprun.releases import general, table
from oprun.releases.rewriting import detours, substitutes
from oprun.releases.rows import Row
from scripts.measure_releases import span

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "release-differences"
GENERATED = "<!-- Generated from mappings/ by `python -m scripts.release_differences`. -->"
INTRODUCTION = f"""\
# Release differences

{GENERATED}

Where the CPU kernels of Paddle's releases depart from oprun's ops. Each row has an id, which
reports give as a `cause` and `--accept` takes. What is said of Paddle's GPU kernels comes from
their source and was not measured.

The measured releases are {", ".join(RELEASES)}."""
METHOD = """\
## `ref@RELEASE`

These devices compute what a measured release does, with no Paddle installed:

```sh
oprun verify-all --device ref@3.3.1 --against ref@1.8.5 -k pool2d
```

They refuse what the release refuses, report `crash` where it always crashes, and return what it
returns for the calls that only oprun refuses. They skip, with the reason, an op or dtype that the
release lacks, a call on which it uses stray memory or does something that oprun has no model of,
and an op that has been added to oprun but [not measured](add-an-op.md#2-the-releases).

`python -m scripts.survey OP` holds them against the real releases, on the bundled cases and on
generated calls.

## How a cause is found

Each side of a mismatch is traced back to `ref`, and nothing is named unless both can be. Rows that
the two sides share are left out.

- A row is named if a model with the fewest rows switched on reproduces the whole output. That
  holds for your own kernels and for recorded cases too.
- Stray memory, a crash or an error cannot be reproduced. Such a row is named if its condition
  holds and the device is that very release.
- `--accept` passes a failure only if it names every cause. The result keeps them, with a note.
- `--accept like@RELEASE` passes a result that is right, or that this release's own rows reproduce.
  A mismatch of another device says which releases do the same.

If no row fits, a diagnosis may:"""
EVIDENCE = {
    "tie-break": "Each window or target has one winner, which is a candidate. If the device has "
    "both the op and its gradient, they agree on it",
    "layout": "`ref` gives the whole output once channels first and last, or C and Fortran order, "
    "are mixed up",
    "rounding": f"The error is within {ROUNDING_SLACK} times the op's bound, or is that of a "
    "running sum, or of float64 worked out in float32. Never for values that are only moved or "
    "selected, nor, but on Paddle's own CPU kernels, for errors that [lean one way](tolerances.md)",
    "unwritten": "Every wrong element holds the fill byte, in two runs with different fills",
    "input-modified": "The input's bytes differ after the call. Accepting it does not excuse "
    "wrong outputs",
    "overrun": "The guard bytes around an input, or an array that the kernel allocated, differ "
    "after the call. Accepting it does not excuse wrong outputs",
}


def _releases(names: Iterable[str]) -> str:
    return span(names).replace(" ", ", ").replace("-", " to ") or "none"


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (heading, *rows)]
    lines.insert(1, " | ".join(["---"] * len(heading)))
    return "\n".join(f"| {line} |" for line in lines)


def _summary(row: Row) -> tuple[str, ...]:
    affected = _releases(name for behaviour in row.behaviours for name in behaviour.releases)
    return f"[{row.id}](#{row.id.lower()})", row.title, affected, row.trigger.value


def _section(row: Row) -> str:
    facts = [
        ("Kernels", _code(row.kernels)),
        ("When", row.condition),
        *((_releases(behaviour.releases), behaviour.text) for behaviour in row.behaviours),
        ("Size", row.size),
        ("To keep the old result", row.keep_old),
        ("No rewrite", row.no_rewrite),
    ]
    bullets = [f"- {name}: {text.rstrip('.')}." for name, text in facts if text]
    lines = [f"### {row.id}", "", f"**{row.title}.** {row.explanation}", "", *bullets]
    return "\n".join(
        textwrap.fill(line, 100, subsequent_indent="  " * line.startswith("- ")) for line in lines
    )


def _ops_by_family() -> dict[str, list[str]]:
    """An op with no rule of its own goes with the rows that name its kernel."""
    family_of = {rule.op: family for family, rules in catalog.declared("RULES") for rule in rules}
    found: dict[str, list[str]] = {family: [] for family in table.families()}
    for op in filter(table.is_measured, catalog.rules()):
        own = (name for name, rows in table.families().items() if _naming(rows, [op]))
        found.setdefault(family_of.get(op) or next(own, "other"), []).append(op)
    return dict(sorted(found.items()))


def _naming(rows: Iterable[Row], ops: Iterable[str]) -> list[Row]:
    kernels = {catalog.signature(op).kernel.name for op in ops}
    return [row for row in rows if kernels.intersection(row.kernels)]


def _op_cells(op: str, family: str) -> tuple[str, ...]:
    signature = catalog.signature(op)
    links = [
        f"[{row.id}]({'' if name == family else f'{name}.md'}#{row.id.lower()})"
        for name, rows in table.families().items()
        for row in _naming(rows, [op])
    ]
    devices = "ref, cpu, gpu" if catalog.is_tuned(signature.kernel) else "ref"
    kernel, releases = f"`{signature.kernel.name}`", _releases(signature.declared)
    return f"`{op}`", kernel, devices, releases, " ".join(links) or "none"


def _family_page(family: str, ops: Sequence[str]) -> list[str]:
    rows = table.families().get(family, [])
    parts = [
        f"# Release differences: {family.replace('_', ' ')}",
        GENERATED,
        "The [index](../release-differences.md) has the other families, and the rows that hold "
        "for every op.",
    ]
    if ops:
        heading = ("Op", "Kernel", "Devices", "Releases that have it", "Rows")
        parts += ["## The ops", _table(heading, (_op_cells(op, family) for op in ops))]
    if rows:
        heading = ("Id", "Difference", "On the CPU of", "It takes")
        parts += ["## The rows", _table(heading, map(_summary, rows)), *map(_section, rows)]
    return parts


def _index(families: dict[str, list[str]]) -> list[str]:
    listing = (
        (
            f"[{family.replace('_', ' ')}]({FOLDER.name}/{family}.md)",
            _code(op for op in ops if catalog.forward_op(op) == op) or "those of several families",
            " ".join(row.id for row in table.families().get(family, ())) or "none",
        )
        for family, ops in families.items()
    )
    diagnoses = ((f"`{name}`", text, EVIDENCE[name]) for name, text in DIAGNOSES.items())
    return [
        INTRODUCTION,
        _table(("Family", "Forward ops", "Rows"), listing),
        "## Rows that hold for every op",
        *map(_section, general.ROWS),
        METHOD,
        _table(("Diagnosis", "Meaning", "Given only if"), diagnoses),
    ]


def _rewrites_page() -> list[str]:
    def link(family: str, row: Row) -> str:
        return f"[{row.id}]({family}.md#{row.id.lower()})"

    rows = [(family, row) for family, group in table.families().items() for row in group]
    lacking = [(link(f, row), row.title, row.no_rewrite) for f, row in rows if row.no_rewrite]
    replaced = {id(each): (_code(each.ops), each.text) for each in substitutes().values()}
    return [
        "# What `migrate` rewrites",
        GENERATED,
        "[Migrate a model](../migrate.md) has the command. A row that is not named here changes no "
        "result on the way to a later release: all releases share it, the earlier one gives no "
        "result, or it is about rounding, oneDNN or GPUs.",
        "## Rows with no rewrite",
        _table(("Id", "Difference", "Why there is none"), lacking),
        "## Rows with a rewrite",
        "Those that hold for every op, and "
        + ", ".join(link(f, r) for f, r in rows if r.rewrite)
        + ".",
        "## Ops that a release or PIR lacks",
        _table(("Op", "Rewrite"), replaced.values()),
        "## Detours",
        "Equivalent ops, for where a route of Paddle 3 is at fault.",
        _table(("Op", "Why"), ((_code(each.ops), each.text) for each in detours())),
    ]


def pages() -> dict[Path, str]:
    families = _ops_by_family()
    parts = {FOLDER / f"{name}.md": _family_page(name, ops) for name, ops in families.items()}
    parts[FOLDER / "rewrites.md"] = _rewrites_page()
    parts[FOLDER.with_suffix(".md")] = _index(families)
    return {path: "\n\n".join(each) + "\n" for path, each in parts.items()}


def written() -> dict[Path, str]:
    return {
        path: path.read_text("utf-8") for path in (*FOLDER.glob("*.md"), FOLDER.with_suffix(".md"))
    }


if __name__ == "__main__":
    current = pages()
    FOLDER.mkdir(exist_ok=True)
    for path in written().keys() - current.keys():
        path.unlink()
    for path, content in current.items():
        path.write_text(content, encoding="utf-8")
