"""Cuts a failing call down for as long as it fails in the same way."""

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

from oprun.checks.calls import Recipe
from oprun.checks.fuzz import simpler
from oprun.checks.fuzz.symptoms import Symptom, Traits, symptoms
from oprun.core.call import Call
from oprun.results import Result

MOST_ATTEMPTS = 1500


class Failure(NamedTuple):
    number: int
    """Of the generated call that it began as."""
    recipe: Recipe
    call: Call
    result: Result
    earlier: tuple[Call, ...] = ()
    """The calls that were made before it."""


class Shrinker:
    """Makes no call after `seconds` have passed, so a hang can overrun that only once."""

    def __init__(
        self,
        check: Callable[[Call], Result],
        symptom: Symptom,
        seconds: float,
        allows: Callable[[Call], bool],
    ) -> None:
        self._check, self._allows = check, allows
        self._symptom = symptom
        self._deadline = time.monotonic() + seconds
        self._attempts = 0

    @property
    def exhausted(self) -> bool:
        return self._attempts >= MOST_ATTEMPTS or time.monotonic() > self._deadline

    def shrink(self, failure: Failure) -> Failure:
        steps = simpler.steps(failure.recipe)
        turns, in_vain = itertools.cycle(steps), 0
        while in_vain < len(steps):
            step = next(turns)
            while smaller := self._first_that_fails(step, failure):
                failure, in_vain = smaller, 0
            in_vain += 1
        return failure

    def fails_with(self, failure: Failure, wanted: Traits) -> bool:
        """Whether `failure` survives taking on another call's dtype, flags and modes."""
        attrs = dict(wanted)
        inputs = simpler.in_dtype(failure.recipe, attrs.pop("dtype"))
        recipes = simpler.changed(failure.recipe, inputs, attrs)
        return any(self.attempt(failure, recipe) for recipe in recipes)

    def attempt(self, failure: Failure, recipe: Recipe) -> Failure | None:
        """What `recipe` gives, if it has the symptom and no cause that `failure` lacks."""
        call = recipe.call()
        if call.refusal is not None or not self._allows(call):
            return None
        self._attempts += 1
        result = self._check(call)
        if self._symptom in symptoms(result) and set(result.causes) <= set(failure.result.causes):
            return Failure(failure.number, recipe, call, result)
        return None

    def _first_that_fails(self, step: simpler.Simplification, failure: Failure) -> Failure | None:
        for recipe in () if self.exhausted else step(failure.recipe):
            if smaller := self.attempt(failure, recipe):
                return smaller
            if self.exhausted:
                break
        return None
