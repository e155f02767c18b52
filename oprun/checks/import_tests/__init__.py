"""Paddle's OpTest classes as cases: the work of `import-tests`."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from oprun import cases
from oprun.cases import Case
from oprun.checks.context import Context
from oprun.checks.import_tests.conversion import Converted, convert
from oprun.core.errors import DeviceError, InputError, KernelError
from oprun.devices.child import STARTUP_SECONDS, Child
from oprun.devices.outside import interpreter
from oprun.devices.outside.paddle import ENVIRONMENT
from oprun.files.folders import walk
from oprun.results import Result, Run

_WORKER = ".op_tests.worker:OpTests"


def import_tests(
    context: Context, roots: Sequence[Path], output: Path, python: str | None, *, force: bool
) -> Run:
    """A result for each case that was written, and a skipped one for whatever was not taken."""
    run = context.run
    files = list(dict.fromkeys(path for root in roots for path in _test_files(root)))
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file; choose a folder for the cases")
    if not force and output.is_dir() and (held := cases.find(output)):
        stems = {path.stem for path in files}
        for folder in (at for at in held if at.name.rpartition(".")[0] in stems):
            cases.require_free(folder)
    setup = {"folders": list(dict.fromkeys(str(path.absolute().parent) for path in files))}
    environment = ENVIRONMENT | {"PYTHONHASHSEED": "0"}
    try:
        child = Child(
            _WORKER, setup, python=interpreter(python), environment=environment, forks=True
        )
    except DeviceError as error:
        raise DeviceError(f"the tests cannot be run: {error}") from None
    with contextlib.closing(child):
        importer = _Importer(context, child, output, force=force)
        for path in context.track(files, "importing"):
            importer.take_file(path)
    run.totals |= {"classes": importer.classes, "classes_taken": importer.taken}
    run.totals |= {"other_classes": importer.others, "paddle": child.introduction}
    if not run.results:
        raise InputError(f"there is no OpTest class in {', '.join(map(str, roots))}")
    run.unchecked += [result.case for result in run.results if result.status == "skipped"]
    return run


def _test_files(root: Path) -> Iterator[Path]:
    if root.is_dir():
        found = [
            at / name
            for at, names in walk(root)
            for name in sorted(names)
            if re.fullmatch(r"test_.*\.py|.*_test\.py", name) and not name.endswith("op_test.py")
        ]
        if not found:
            raise InputError(f"{root} holds no test_*.py; name the test files themselves")
        yield from found
    elif not root.is_file():
        raise InputError(f"{root} is neither a file nor a folder")
    elif root.suffix != ".py":
        raise InputError(f"{root} is not a Python file")
    else:
        yield root


class _Importer:
    def __init__(self, context: Context, child: Child, output: Path, *, force: bool) -> None:
        self._context, self._child, self._output, self._force = context, child, output, force
        self._written: set[str] = set()
        self.classes = self.taken = self.others = 0

    def take_file(self, path: Path) -> None:
        self._child.stop()  # what one file does to its process must not reach the next
        try:
            found = self._child.request("classes", {"path": str(path.absolute())}, STARTUP_SECONDS)
        except (InputError, KernelError) as error:
            self._leave_out(str(path), f"the file cannot be imported: {error}")
            return
        self.others += len(found["others"])
        for name in found["op_tests"]:
            self.classes += 1
            self.taken += self._take_class(path, name)

    def _take_class(self, path: Path, name: str) -> bool:
        label = f"{path.stem}.{name}"
        try:
            arguments = {"path": str(path.absolute()), "name": name}
            found = self._child.request("checks", arguments, self._context.timeout)
        except (InputError, KernelError) as error:
            self._leave_out(label, str(error))
            return False
        kept: list[Converted] = []
        problems: dict[str, str] = found["problems"]
        for check in found["checks"]:
            try:
                converted = convert(check)
            except InputError as error:
                problems["check_grad" if check["user_defined_grads"] else "check_output"] = str(
                    error
                )
                continue
            if not any(_same(converted.case, other.case) for other in kept):
                kept.append(converted)
        if not kept:
            reason = next(reversed(problems.values()), "none of its tests calls check_output")
            self._leave_out(label, reason, next((c["op"] for c in found["checks"]), ""))
            return False
        for test in [test for test in problems if not re.search("check|grad|output", test)]:
            kept[0].notes.append(f"{test} was passed over: {problems.pop(test)}")
        for case, notes in kept:
            self._save(replace(case, name=label, source=f"{name} in {path.name}"), notes)
        for test, reason in problems.items():
            self._leave_out(f"{label}.{test}", reason, kept[0].case.call.op)
        return True

    def _save(self, case: Case, notes: list[str]) -> None:
        stem = f"{_as_name(case.call.op)}/{_as_name(case.name)}"
        place, number = stem, 1
        while place.lower() in self._written:
            number += 1
            place = f"{stem}-{number}"
        self._written.add(place.lower())
        folder = self._output / place
        with self._context.noting_bad_input():
            cases.save(case, folder, force=self._force)
            device = "ref" if case.call.mapping else "paddle"
            result = Result(case.call.op, case.name, device, "pass", notes=notes)
            result.folder = str(folder)
            self._context.run.results.append(result)

    def _leave_out(self, label: str, reason: str, op: str = "") -> None:
        self._context.run.results.append(Result(op, label, "", "skipped", reason=reason))


def _as_name(text: str) -> str:
    return re.sub(r"^\W|[^\w.-]", "_", text)[:200]


def _same(one: Case, other: Case) -> bool:
    """A test may make one check on several places."""

    def content(case: Case) -> object:
        tensors = [*case.call.inputs.items(), *case.expected.items()]
        held = [(name, x.shape, x.dtype, x.tobytes()) for name, x in tensors]
        return case.call.op, repr(case.call.attrs), case.call.lod, held

    return content(one) == content(other)
