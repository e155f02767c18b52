"""Follows shapes and small values through a program, on two releases side by side.

Each covered op is asked by its own spec and rows. For any other, the declared shapes stand.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oprun.core import known
from oprun.core.call import Call
from oprun.core.errors import InputError, UnsupportedError, unknown_name
from oprun.core.roles import Plumbing, Role, Trait
from oprun.core.tensors import OPEN, Meta, Shape, UnknownError, fits, shape_text
from oprun.releases.imitation import NoResultError, foresee
from oprun.releases.rows import Effect
from oprun.releases.targets import Release

from . import calls, facts, roles
from .facts import Fact, Value
from .graph import Block, Op, Program, Variable

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""A file can give any attribute any type and length, and not every spec or row checks them all."""
_PASSES = 4
"""Through a loop, after which the sizes that still move are left open."""
_LARGEST_SIZE = 1 << 48

Outcome: TypeAlias = dict[str, Meta] | str | None
"""The outputs by kernel name, or why the release fails, or None if that cannot be told."""


@dataclass
class Step:
    """An op, with what holds every time that it runs."""

    op: Op
    given: Mapping[Variable, Value]
    call: Call | None = None
    """As the old release meets it."""
    problem: Exception | None = None
    """Why an op that has a mapping makes no call."""
    before: Outcome = None
    after: Outcome = None
    """On the new release, from the same inputs."""
    moved: Call | None = None
    """As the new release meets it, if earlier ops change its inputs."""
    after_moved: Outcome = None

    @property
    def changed_inputs(self) -> list[Fact]:
        return [fact for fact in facts.tensors_in(self.given.values()) if fact.sources]

    @property
    def sources(self) -> frozenset[Op]:
        return frozenset(op for fact in self.changed_inputs for op in fact.sources)


def follow(
    program: Program, shapes: Mapping[str, Shape], old: Release, new: Release | None = None
) -> list[Step]:
    """In the order of `program.ops`. `shapes` settle open sizes of the inputs."""
    check_input_shapes(program, shapes)
    walk = _Walk(program, shapes, old, new or old)
    for block in program.roots:
        walk.through(block)
    return [walk.steps[op] for op in program.ops]


def check_input_shapes(program: Program, shapes: Mapping[str, Shape]) -> None:
    """The user may settle an input's open sizes, but the weights are made for the others."""
    for name, shape in shapes.items():
        if name not in program.inputs:
            raise unknown_name("input", name, program.inputs)
        declared = program.inputs[name].shape
        if declared is not None and not fits(shape, declared):
            raise InputError(
                f"input {name} is declared as {shape_text(declared)}, which "
                f"{shape_text(shape)} does not fit; only the sizes marked ? are open"
            )


def key_of(call: Call) -> Hashable:
    """Equal for calls without data that are alike."""
    return call.op, repr((call.inputs, sorted(call.attrs.items()), call.writes))


class _Walk:
    def __init__(
        self, program: Program, shapes: Mapping[str, Shape], old: Release, new: Release
    ) -> None:
        self.steps: dict[Op, Step] = {}
        self._old, self._new = old, new
        self._visits_left = 20 * len(program.ops)
        """Loops within loops would otherwise take passes by the power of their depth."""
        self._outcomes: dict[Hashable, Outcome] = {}
        self._values = {v: facts.declared(v) for v in (*program.inputs.values(), *program.weights)}
        for name, shape in shapes.items():
            if (dtype := program.inputs[name].dtype) is not None:
                self._values[program.inputs[name]] = Fact(Meta(shape, dtype))

    def _value(self, variable: Variable) -> Value:
        if variable in self._values:
            return self._values[variable]
        return [] if variable.is_list and variable.parts is None else facts.declared(variable)

    def through(self, block: Block) -> list[Value]:
        """Gives what the block yields."""
        yielded: list[Value] = []
        for op in block.ops:
            self._visits_left -= 1
            step = self.steps[op] = Step(op, {v: self._value(v) for v in op.reads})
            plumbing = roles.plumbing(op)
            role = plumbing and plumbing.role
            if role is Role.BRANCH:
                self._branch(op)
            elif op.bodies:
                self._loop(op)
            elif role is Role.YIELD:
                yielded = list(map(self._value, op.reads))
            elif plumbing is None or role is Role.CARRY:
                found = self._carried(op, plumbing) if plumbing else self._computed(step)
                self._values |= self._as_declared(step, found) | found
                self._values.update(
                    zip(roles.overwritten(op), map(self._value, op.writes), strict=False)
                )
        return yielded

    def _overwritten(self, op: Op) -> dict[Variable, Value]:
        """What the op's bodies write that has a value already."""
        writes = {v for body in op.bodies for inner in body.walk() for v in roles.changed_by(inner)}
        return {v: self._value(v) for v in writes if v in self._values or v.is_list}

    def _branch(self, op: Op) -> None:
        earlier = self._overwritten(op)
        yields = [self.through(body) for body in op.bodies]
        self._values |= {v: facts.either(v, (x, self._value(v))) for v, x in earlier.items()}
        for variable, *candidates in zip(op.writes, *yields, strict=False) if yields else ():
            self._values[variable] = facts.either(variable, candidates)

    def _loop(self, op: Op) -> None:
        """Any body may run many times, unless its owner is known to be a branch."""
        arguments = [variable for body in op.bodies for variable in body.arguments]
        state = self._overwritten(op) | dict(zip(arguments, map(self._value, op.reads[1:])))  # noqa: B905
        for passes in range(1, _PASSES + 1):
            if is_last := passes == _PASSES or self._visits_left < 0:
                state = {v: facts.opened(facts.either(v, [x, []])) for v, x in state.items()}
            self._values |= state
            yielded = [value for body in op.bodies for value in self.through(body)]
            self._values.update(zip(arguments, yielded[1:], strict=False))
            earlier, state = (
                state,
                {v: facts.either(v, (x, self._value(v))) for v, x in state.items()},
            )
            if is_last or state == earlier:
                break
        self._values |= state
        if roles.role(op) is Role.LOOP:
            self._values.update(zip(op.writes, map(self._value, arguments), strict=False))

    def _carried(self, op: Op, plumbing: Plumbing) -> dict[Variable, Value]:
        assert plumbing.carry is not None
        given = roles.Given(op, self._value, lambda fact: fact.on(is_new=False))
        try:
            carried = [
                Fact(known.as_meta(value)) if isinstance(value, np.ndarray) else value
                for value in plumbing.carry(given)
            ]
            return {
                v: facts.tensors_in(x) if isinstance(x, list) else x
                for v, x in zip(roles.carried_to(op), carried, strict=False)
            }
        except (UnknownError, *MALFORMED):
            among = given.values(*plumbing.among) if plumbing.among else []
            return {v: facts.either(v, [*among, []]) for v in op.writes if among}

    def _computed(self, step: Step) -> dict[Variable, Value]:
        op = step.op
        if calls.legacy_type(op) is None:
            return {}
        try:
            call = step.call = self._bound(step, is_new=False)
        except (UnknownError, *MALFORMED) as error:
            step.problem = error.with_traceback(None)
            return {}
        key = key_of(call)
        step.before, step.after = (self._outcome(key, call, r) for r in (self._old, self._new))
        after = step.after
        if sources := step.sources:
            try:
                step.moved = self._bound(step, is_new=True)
                step.after_moved = self._outcome(key_of(step.moved), step.moved, self._new)
            except (UnknownError, *MALFORMED):
                pass
            after = step.after_moved if isinstance(step.after_moved, dict) else after
        before = step.before if isinstance(step.before, dict) else _inferred(call)
        sides = [
            calls.written(op, call, side if isinstance(side, dict) else before)
            for side in (before, step.after, after)
        ]
        return {
            v: _paired(op, sources, *(side.get(v, x) for side in sides))
            for v, x in sides[0].items()
        }

    @staticmethod
    def _bound(step: Step, *, is_new: bool) -> Call:
        def value_of(variable: Variable) -> Any:
            value = step.given[variable]
            if isinstance(value, list):
                return [fact.on(is_new) for fact in value]
            if variable.is_list:
                raise UnknownError("it reads a list of unknown length")
            return value.on(is_new)

        return calls.bind(step.op, value_of)

    def _outcome(self, key: Hashable, call: Call, release: Release) -> Outcome:
        if (key, release) not in self._outcomes:
            self._outcomes[key, release] = _outcome(call, release)
        return self._outcomes[key, release]

    def _as_declared(self, step: Step, found: Mapping[Variable, Value]) -> dict[Variable, Value]:
        """For the outputs that were not followed."""
        if not (rest := [variable for variable in step.op.writes if variable not in found]):
            return {}
        metas = {v: x.before for v, x in step.given.items() if isinstance(x, Fact) and x.before}
        # A list is declared by one of its tensors.
        reads_list = any(variable.is_list and not variable.parts for variable in step.given)
        in_doubt = (
            reads_list
            or roles.has(step.op, Trait.MISDECLARED)
            or any(_is_misdeclared(variable, meta) for variable, meta in metas.items())
        )
        # Some ops of early releases did arithmetic on the -1 of an open size.
        is_open = any(OPEN in meta.shape for meta in metas.values())
        return {
            v: facts.opened(facts.declared(v))
            if in_doubt or (is_open and 0 in (v.shape or ()))
            else facts.declared(v)
            for v in rest
        }


def _is_misdeclared(variable: Variable, meta: Meta) -> bool:
    """Paddle worked out later shapes from this variable's, so they are no better."""
    shape = variable.shape or ()
    if len(shape) != meta.ndim:
        return bool(shape) and meta.size != 1
    return any(size not in (OPEN, true) for size, true in zip(shape, meta.shape, strict=True))


def _outcome(call: Call, release: Release) -> Outcome:
    try:
        return _bounded(foresee(call, release.measured, release.stand_ins()))
    except NoResultError as error:
        return None if error.effect is Effect.UNMODELLED else f"it {error.effect.value}"
    except (InputError, UnsupportedError) as error:
        return str(error)
    except (UnknownError, *MALFORMED):
        return None


def _inferred(call: Call) -> dict[str, Meta]:
    try:
        return _bounded(call.outputs)
    except (UnknownError, *MALFORMED):
        return {}


def _bounded(outputs: Mapping[str, Meta]) -> dict[str, Meta]:
    """No tensor has such a size, and a chain of ops could square it without end."""
    return {
        name: meta.reshape(tuple(int(n) if 0 <= n < _LARGEST_SIZE else OPEN for n in meta.shape))
        for name, meta in outputs.items()
    }


def _paired(op: Op, sources: frozenset[Op], before: Any, own: Any, after: Any) -> Value:
    """From an output on the old release, on the new one, and on the new one with its own inputs."""
    if isinstance(before, list):
        columns = zip(before, own, after, strict=False)
        return facts.tensors_in(_paired(op, sources, *column) for column in columns)
    if not facts.differs(before, after):
        return Fact(before)
    is_own = facts.differs(before, own)
    inherited = sources if facts.differs(own, after) or not is_own else frozenset()
    return Fact(before, after, inherited | {op} if is_own else inherited)
