"""Whether the values of a run were such that agreeing on them proves something."""

from collections.abc import Callable

from oprun.core.roles import Takes
from oprun.core.tensors import Array
from oprun.programs.graph import Op, Program, Variable
from oprun.programs.pir_calls import with_legacy_names
from oprun.programs.roles import operand


class Evidence:
    """Follows the inputs' values through the program, as far as zeros have not wiped them out.

    `seen` gives what an op read from a variable, or None if that is not known.
    """

    def __init__(self, program: Program, seen: Callable[[Op, Variable], Array | None]) -> None:
        self.saw_only_zeros: set[Op] = set()
        """Weights aside. What no input moves is the same in every run, and so is fully checked."""
        self._fed = set(program.inputs.values())
        self._alive = set(self._fed)
        self._computed_from_variety: set[Variable] = set()
        """Some op before it gave values that the inputs move, and that are not all alike."""
        inputs = set(self._fed)
        for op in program.ops:
            fed = [
                variable
                for variable in _values_read(with_legacy_names(op))
                if variable in self._fed
            ]
            arrays = {variable: seen(op, variable) for variable in fed}
            telling = [variable for variable in fed if not _is_blank(arrays[variable])]
            if any(
                variable in self._computed_from_variety
                or (variable in self._alive and variable not in inputs and _varies(array))
                for variable, array in arrays.items()
            ):
                self._computed_from_variety.update(op.writes)
            if fed:
                self._fed.update(op.writes)
            if fed and not telling:
                self.saw_only_zeros.add(op)
            if self._alive.intersection(telling):
                self._alive.update(op.writes)

    def why_no_proof(self, output: Variable, array: Array, *, real: bool = False) -> str | None:
        """`real` says that the inputs and weights are the user's, and the ops were compared."""
        if real and output in self._alive and output in self._computed_from_variety:
            return None
        if array.size > 1 and not _varies(array):
            return "it is constant, which proves nothing"
        if output in self._fed and (output not in self._alive or _is_blank(array)):
            return "the inputs reach it only as zeros, which proves nothing"
        return None


def _values_read(op: Op) -> list[Variable]:
    return [
        variable
        for slot, variables in (*op.inputs.items(), *op.held_attrs.items())
        if operand(op.type, slot).takes is not Takes.SHAPE_ONLY
        for variable in variables
    ]


def _varies(array: Array | None) -> bool:
    return array is not None and array.size > 1 and bool((array != array.flat[0]).any())


def _is_blank(array: Array | None) -> bool:
    """A lone 0 of an integer or bool is a count, a class or a flag like any other."""
    if array is None or (array.size == 1 and array.dtype.kind in "biu"):
        return False
    return not array.any()
