"""Words for how a paper's claim fares against measured figures."""

from collections.abc import Sequence


def judge(claim: str, cases: Sequence[bool], unit: str, detail: str = "") -> list[str]:
    """One line on a claim about all `cases`, which one exception refutes; none without cases."""
    if not cases:
        return []
    verdict = "Held" if all(cases) else "Did not hold"
    return [f"{verdict}: {claim} (true of {sum(cases)} of {len(cases)} {unit}). {detail}".strip()]


def listed(opening: str, items: Sequence[str]) -> str:
    return f"{opening} {', '.join(items)}." if items else ""
