"""What a route adds to the verdict on an op, and one result for all the routes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from oprun.core.tensors import UnknownError
from oprun.programs import translation
from oprun.programs.graph import Program
from oprun.programs.infer import MALFORMED
from oprun.releases import serving
from oprun.releases.routes import ROUTES, Route
from oprun.releases.rows import Effect, Maybe
from oprun.releases.serving import Departure, Hazard, Serving
from oprun.releases.targets import Release
from oprun.results import PASSED, WORST_FIRST, Result

from .sites import Site
from .verdict import sentences

_TO_MIGRATE = "`oprun migrate` with this `--route` rewrites the op where it can."


class Sides(NamedTuple):
    """A route on the new release, and what it is held against on the old one."""

    old: Serving
    new: Serving

    @staticmethod
    def of(route: Route, program: Program, old: Release, new: Release) -> "Sides":
        return Sides(
            Serving.of(ROUTES[route.old_side], old, is_pir_file=program.is_pir),
            Serving.of(route, new, is_pir_file=program.is_pir),
        )


def exists(route: Route, release: Release) -> bool:
    if not route.translates:
        return True
    return release.major >= (3 if route.is_predictor else 2)


def meets(site: Site, departure: Departure, side: Serving) -> Maybe:
    if site.type not in departure.ops or not departure.is_on(side):
        return False
    try:
        return departure.when(site)
    except (UnknownError, *MALFORMED):
        return None


def as_served(site: Site, side: Serving) -> Release:
    """The release, with the rows by which this route does as another one at this op."""
    met = (each for each in serving.likenesses() if meets(site, each, side))
    return side.release._replace(likenesses=tuple((each.row, each.like) for each in met))


def departures(site: Site, sides: Sides, blank: Result) -> Iterator[Result]:
    """A result like `blank` for each thing that the route does and the executor does not."""
    release = sides.new.release
    if sides.new.pir and (gap := translation.gap(site.step.op, release.measured)):
        reason = _untranslatable(gap, site.step.op.type, release)
        yield replace(blank, status="missing", reason=reason, remedy=_TO_MIGRATE)
    for hazard in serving.hazards().values():
        before, after = (meets(site, hazard, side) for side in sides)
        if before is not False or after is not False:
            yield _by_hazard(hazard, before, after, sides, blank)


def _untranslatable(gap: translation.Gap, op: str, release: Release) -> str:
    if gap.lacks_form:
        return f"Paddle {release.name} has no PIR op for {op}."
    lacking = [
        *(f"the attribute {name}" for name in gap.attrs),
        *(f"the output {slot}" for slot in gap.outputs),
    ]
    return f"To translate it to PIR, Paddle {release.name} needs {' and '.join(lacking)}."


def _by_hazard(hazard: Hazard, before: Maybe, after: Maybe, sides: Sides, blank: Result) -> Result:
    pairs = zip(sides, (before, after), strict=True)
    having = dict.fromkeys(side.release.name for side, met in pairs if met is not False)
    subject = "Each release" if len(having) > 1 else f"Paddle {next(iter(having))}"
    story = sentences(f"{hazard.id}: {hazard.title}", f"{subject} {hazard.text}")
    is_on_both, computes = False not in (before, after), hazard.effect is Effect.COMPUTES
    if is_on_both and computes:
        return replace(blank, warnings=[story])
    if after is False and not computes:
        return replace(blank, notes=[story])  # the old executor stands in for a route that fails
    status = "conditional" if None in (before, after) else "invalid" if is_on_both else "changed"
    if after is False:
        story = sentences(story, "So it is the old answer that left the executor's")
    return replace(
        blank,
        status=status,
        reason=story,
        cause=hazard.id,
        causes=[hazard.id],
        remedy=None if after is False else hazard.remedy,
        blamed_pass=hazard.blamed_pass,
    )


def worst(by_route: Mapping[str, Sequence[Result]]) -> Result:
    """With the causes of all that fail, so that accepting one cannot hide another."""

    def rank(result: Result) -> int:
        return WORST_FIRST.index(result.status)

    parts = sorted({id(r): r for found in by_route.values() for r in found}.values(), key=rank)
    first = parts[0]
    told = [r for r in parts if r.status == first.status or r.status not in (*PASSED, "uncovered")]
    reasons: dict[str, list[str]] = {}
    for part in told:
        for route, found in by_route.items():
            if part.reason and any(part is each for each in found):
                reasons.setdefault(part.reason, []).append(route)
    causes = list(dict.fromkeys(cause for part in told for cause in part.causes))
    return replace(
        first,
        reason=_reason(reasons, list(by_route)),
        cause=next(iter(causes), None),
        causes=causes,
        remedy=" ".join(dict.fromkeys(part.remedy for part in told if part.remedy)) or None,
        blamed_pass=next((part.blamed_pass for part in told if part.blamed_pass), None),
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
        warnings=list(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        by_route={route: min(found, key=rank).status for route, found in by_route.items()},
    )


def _reason(reasons: Mapping[str, list[str]], routes: list[str]) -> str | None:
    told = [
        reason if on == routes else sentences(reason, _scope(on, routes))
        for reason, on in reasons.items()
    ]
    return sentences(*told) if len(told) > 1 else next(iter(told), None)


def _scope(on: list[str], routes: list[str]) -> str:
    others = [route for route in routes if route not in on]
    return f"That holds on {', '.join(on)}, and not on {', '.join(others)}"
