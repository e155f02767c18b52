"""Runs a saved program of either format on the references, or as a release's executor would."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.core.roles import Plumbing, Role
from oprun.core.slots import Lod, slot_of
from oprun.core.tensors import Array, UnknownError
from oprun.devices.imitated import as_error
from oprun.releases import targets
from oprun.releases.imitation import NoResultError, foretell
from oprun.releases.rows import Effect

from . import calls, ends, obstacles, roles
from .graph import Block, Op, Program, Variable
from .infer import MALFORMED
from .jobs import Tensor
from .loops import LoopGuard

Value: TypeAlias = Tensor | list[Tensor]
Watch: TypeAlias = Callable[[Op, Mapping[Variable, Value], Mapping[Variable, Value]], object]
"""Gets an op that has run, with what it read and wrote. A body's ops come before their owner."""


def execute(
    program: Program, tensors: Mapping[str, Tensor], release: str | None, watch: Watch | None = None
) -> dict[str, Tensor]:
    """The outputs by name, in fetch order. `tensors` has the inputs and weights.

    `release` is a measured one, or None for the references. Raises as `Device.run` does.
    """
    require_runnable(program, release)
    run = _Run(program, release, watch)
    for variable in (*program.inputs.values(), *program.weights):
        if variable.name not in tensors:
            what = "weight" if variable.is_weight else "input"
            raise InputError(f"the model needs the {what} {variable.name}")
        run.values[variable] = tensors[variable.name]
    run.through(program.blocks[0])
    fetches = ends.marked(program, Role.FETCH)
    return {ends.output_name(op): run.fetched[op] for op in fetches if op in run.fetched}


def require_runnable(program: Program, release: str | None) -> None:
    """Raises `UnsupportedError` for ops that oprun does not cover, or that the release lacks."""
    ops = list(program.blocks[0].walk())
    uncovered = {op.type for op in ops if not roles.plumbing(op) and not calls.legacy_type(op)}
    if uncovered:
        raise UnsupportedError(
            f"oprun has no reference for {', '.join(sorted(uncovered))}, so only Paddle can run "
            "this model; use a device paddle@PYTHON"
        )
    if release is None:
        return
    if why := obstacles.format_obstacle(program, targets.release(release)):
        raise UnsupportedError(why)
    if reasons := dict.fromkeys(filter(None, (obstacles.obstacle(op, release) for op in ops))):
        raise UnsupportedError("; ".join(reasons))


class _Run:
    def __init__(self, program: Program, release: str | None, watch: Watch | None) -> None:
        self.values: dict[Variable, Value] = {}
        self.fetched: dict[Op, Tensor] = {}
        self._release, self._watch = release, watch
        self._spent = {op: vs for block in program.blocks for op, vs in _last_uses(block).items()}
        self._sharing: dict[Variable, set[Variable]] = {}
        self._guard = LoopGuard(self.values)

    def _value(self, variable: Variable) -> Any:
        return self.values.get(variable, [] if variable.is_list else None)

    def _given(self, op: Op) -> roles.Given:
        return roles.Given(op, self._value, _array_of)

    def through(self, block: Block) -> list[Any]:
        """Gives what the block yields."""
        yielded: list[Any] = []
        for op in block.ops:
            if roles.role(op) is Role.YIELD:
                yielded = list(map(self._value, op.reads))
            self._step(op)
            for variable in self._spent.get(op, ()):
                self.values.pop(variable, None)
        return yielded

    def _step(self, op: Op) -> None:
        read = self._held(op.reads) if self._watch else {}
        plumbing = roles.plumbing(op)
        if plumbing and plumbing.role is Role.BRANCH:
            self._branch(op, plumbing)
        elif plumbing and plumbing.role is Role.LOOP:
            self._loop(op, plumbing)
        else:
            with _blamed_on(op):
                self._store(self._handed_on(op, plumbing) if plumbing else self._computed(op))
            self._overwrite(op)
        if self._watch:
            self._watch(op, read, self._held(op.writes))

    def _overwrite(self, op: Op) -> None:
        """Its operand may itself be the result of work in place, and so on back."""
        for operand, result in zip(roles.overwritten(op), op.writes, strict=False):
            sharing = self._sharing[result] = self._sharing.setdefault(operand, {operand})
            sharing.add(result)
            self._store(dict.fromkeys(self._held([operand, *sharing]), self._value(result)))

    def _held(self, variables: list[Variable]) -> dict[Variable, Value]:
        return {v: self.values[v] for v in variables if v in self.values}

    def _store(self, found: Mapping[Variable, Any]) -> None:
        for variable, value in found.items():
            if value is None:
                self.values.pop(variable, None)
            else:
                self.values[variable] = Tensor(value) if isinstance(value, np.ndarray) else value

    def _holds(self, op: Op, plumbing: Plumbing) -> bool:
        assert plumbing.holds is not None
        with _blamed_on(op):
            if not op.bodies:
                raise InputError("it has no body")
            return plumbing.holds(self._given(op))

    def _branch(self, op: Op, plumbing: Plumbing) -> None:
        for body in op.bodies[:1] if self._holds(op, plumbing) else op.bodies[1:2]:
            self._store(dict(zip(op.writes, self.through(body), strict=False)))

    def _loop(self, op: Op, plumbing: Plumbing) -> None:
        goes_on = self._holds(op, plumbing)
        body = op.bodies[0]
        state = list(map(self._value, op.reads[1:])) if body.arguments else []
        before_pass = self._guard.watching(op)
        while goes_on:
            self._store(dict(zip(body.arguments, state, strict=False)))
            with _blamed_on(op):
                before_pass()
            if yielded := self.through(body):
                condition, *state = yielded
                with _blamed_on(op):
                    goes_on = bool(_array_of(condition).item())
            else:
                goes_on = self._holds(op, plumbing)
        self._store(dict(zip(op.writes, state, strict=False)))

    def _handed_on(self, op: Op, plumbing: Plumbing) -> dict[Variable, Any]:
        if plumbing.role is Role.FETCH:
            (value,) = map(self._value, op.reads)
            self.fetched[op] = Tensor(_array_of(value), value.lod)
            return dict.fromkeys(op.writes if op.is_pir else (), value)
        if plumbing.carry is None:
            return {}
        return dict(zip(roles.carried_to(op), plumbing.carry(self._given(op)), strict=False))

    def _computed(self, op: Op) -> dict[Variable, Any]:
        lods = {v: x.lod for v, x in self._held(op.reads).items() if isinstance(x, Tensor)}
        call = calls.bind(op, self._arrays, lods)
        outputs = _outputs(call, self._release)
        names = {v: name for name, vs in calls.output_variables(op, call).items() for v in vs}
        drops_lod = roles.drops_lod(call.op, self._release)

        def with_lod(array: Array, name: str) -> Tensor:
            given = outputs.get(f"{name}_lod", () if drops_lod else None)
            return Tensor(array, _inherited_lod(call, array) if given is None else given)

        return {
            v: [with_lod(x, names[v]) for x in found]
            if isinstance(found, list)
            else with_lod(found, names[v])
            for v, found in calls.written(op, call, outputs).items()
        }

    def _arrays(self, variable: Variable) -> Array | list[Array] | None:
        value = self._value(variable)
        return list(map(_array_of, value)) if isinstance(value, list) else value and value.array


def _outputs(call: Call, release: str | None) -> dict[str, Any]:
    if release is None:
        return call.validated().compute()
    try:
        return foretell(call, release)
    except NoResultError as failure:
        if failure.effect is Effect.RETURNS_NOTHING:
            return {}
        raise as_error(failure, call, release) from None
    except InputError as error:
        raise call.signature.explain(error) from None


def _inherited_lod(call: Call, array: Array) -> Lod:
    """That of the first input that has sequences and as many rows."""
    names = (name for slot in call.signature.inputs for name in call.lod if slot_of(name) == slot)
    return next((call.lod[n] for n in names if call.inputs[n].shape[:1] == array.shape[:1]), ())


def _array_of(value: Any) -> Array:
    if not isinstance(value, Tensor):
        found = "nothing was written to" if value is None else "holds a list, and no tensor"
        raise InputError(f"it reads a variable that {found}")
    return value.array


def _last_uses(block: Block) -> dict[Op, list[Variable]]:
    """The block's own variables, each under the last op that needs it."""
    last = {
        variable: op
        for op in block.ops
        for user in (op, *(inner for body in op.bodies for inner in body.walk()))
        for variable in (*user.reads, *user.writes)
    }
    spent: dict[Op, list[Variable]] = {}
    for variable in block.variables:
        if variable in last and not variable.persistable:
            spent.setdefault(last[variable], []).append(variable)
    return spent


@contextlib.contextmanager
def _blamed_on(op: Op) -> Iterator[None]:
    try:
        yield
    except (InputError, KernelError) as error:
        error.args = (f"{op.type} {op.label}: {error}",)
        raise
    except (UnknownError, *MALFORMED) as error:
        raise InputError(f"{op.type} {op.label} is malformed: {error}") from error
