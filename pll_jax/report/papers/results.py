"""One table's results, as its layout reads them, and words for how a paper's claims fare."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pll_jax.metrics.significance import paired_t_test
from pll_jax.report.study_tables import budget_note
from pll_jax.report.table import MARKS, Score, Value
from pll_jax.studies.cells import Result
from pll_jax.studies.papers import NAMES, Scope

ABSENT = "the data set is absent or unreadable"
NOT_RUN = "not run"

Place = tuple[Any, ...]  # The data set, the column's title, and the values of the cells' point.


class Results:
    def __init__(
        self, results: Sequence[Result], datasets: Mapping[str, Any], scope: Scope, folder: Path
    ) -> None:
        """`datasets` has each one's sizes, or None if it is absent. Figures go into `folder`."""
        self.all, self.datasets, self.scope, self.folder = results, datasets, scope, folder
        self.at: dict[Place, list[Result]] = {}
        for result in results:
            place = result.dataset, result.method, *result.point.values()
            self.at.setdefault(place, []).append(result)

    def is_absent(self, dataset: str) -> bool:
        return self.datasets.get(dataset, True) is None

    def values(self, place: Place, name: str = "fold_accuracies") -> list[Any]:
        """A metric of each seed, with lists joined. It is empty until all seeds are finished."""
        found = [result.metrics.get(name) for result in self.at[place]]
        if None in found:
            return []
        return [item for value in found for item in (value if isinstance(value, list) else [value])]

    def outcome(self, first: Place, second: Place, name: str = "fold_accuracies") -> str | None:
        """Of the paired t-test, for the first; None if it cannot be made."""
        ours, theirs = self.values(first, name), self.values(second, name)
        return paired_t_test(ours, theirs).outcome if len(ours) == len(theirs) > 1 else None

    def score(self, place: Place, name: str, *, leader: Place | None = None) -> Value:
        """The mean and the deviation, marked by the leader's t-test; or why there is none."""
        if values := self.values(place, name):
            return Score.of(values, MARKS.get(self.outcome(leader or place, place, name) or "", ""))
        return "failed" if any("error" in result.metrics for result in self.at[place]) else NOT_RUN

    def caveats(self) -> list[str]:
        """What a reader must know about these cells."""
        present = [result for result in self.all if not self.is_absent(result.dataset)]
        done = [result.metrics for result in present if result.is_finished]
        failed = [result for result in present if "error" in result.metrics]
        notes = [f"{r.method} failed on {r.dataset}: {r.metrics['error']}" for r in failed]
        if lacking := dict.fromkeys(result.dataset for result in present if not result.is_finished):
            notes.append(
                f"Incomplete: {len(done)} of the {len(present)} runs are finished; the rest are on "
                f"{', '.join(lacking)}."
            )
        trials = {
            (NAMES.get(r.cell.plan.name, r.cell.plan.name), r.cell.plan.count_trials()): 0
            for r in present
        }
        notes += [budget_note(trials)] if trials else []
        masks = {(str([m["dataset"], m["candidates"], m["seed"]]), m["mask_digest"]) for m in done}
        if len(dict(masks)) < len(masks):
            notes.append(
                "Some methods met other candidate sets than the rest, because the data or the "
                "reference network's rounding changed between runs."
            )
        machine = "{count} x {kind} in a machine of {cpu_cores} cores, JAX {jax}"
        machines = {machine.format(**m["device"], **m["versions"]) for m in done}
        return notes + ([f"Device: {'; '.join(sorted(machines))}."] if machines else [])


def judge(claim: str, cases: Sequence[bool], unit: str, detail: str = "") -> list[str]:
    """One line on a claim about all `cases`, which one exception refutes; none without cases."""
    if not cases:
        return []
    verdict = "Held" if all(cases) else "Did not hold"
    return [f"{verdict}: {claim} (true of {sum(cases)} of {len(cases)} {unit}). {detail}".strip()]


def sentence(opening: str, items: Sequence[str]) -> str:
    return f"{opening} {', '.join(items)}." if items else ""
