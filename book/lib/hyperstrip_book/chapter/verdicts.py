"""The book's rule for a verdict."""

from collections.abc import Iterable
from types import SimpleNamespace

from hyperstrip.activations import LABELS
from hyperstrip.experiments import statistics
from hyperstrip.models import WIDTHS
from hyperstrip_book.chapter.gaps import CONES, NOT_TESTED, Gap

#: The seeds that it takes to say what is usual, and to say that training does not find something.
SEEDS_FOR_USUAL, SEEDS_FOR_NEVER = statistics.RUNS_NEEDED, 100
#: Runs that leave the paper's protocol cannot replicate it, so their verdicts get these words.
FINDINGS = {
    "replicated": "found in these runs",
    "partly replicated": "partly found in these runs",
    "not replicated": "not found in these runs",
    "not replicated in our setup": "not found in these runs",
}

#: For each verdict, some outcomes that give it.
_OUTCOMES = {
    "replicated": ["higher"],
    "partly replicated": ["higher", "lower"],
    "not replicated": ["lower"],
    "not replicated in our setup": ["lower"],
    "inconclusive": ["undecided"],
    NOT_TESTED: ["pending"],
}


def verdict(outcomes: Iterable[str], claimed: str = "higher", same_setup: bool = True) -> str:
    """The book's one rule. `outcomes` are those of the comparisons that a claim is about.

    Without the paper's own data and network, a result against the claim speaks only of ours.
    """
    found = set(outcomes)
    if not found or "pending" in found:
        return NOT_TESTED
    if found <= {"undecided"}:
        return "inconclusive"
    if claimed in found:
        return "replicated" if found == {claimed} else "partly replicated"
    return "not replicated" if same_setup else "not replicated in our setup"


def together(verdicts: Iterable[str]) -> str:
    """What the rule gives for all the comparisons behind these verdicts at once."""
    found = set(verdicts)
    outcomes = (outcome for each in found for outcome in _OUTCOMES[each])
    return verdict(outcomes, same_setup="not replicated" in found)


def of_gaps(gaps: Iterable[Gap], claimed: str = "higher", same_setup: bool = False) -> str:
    return verdict((gap.outcome for gap in gaps), claimed, same_setup)


def exact_verdict(*checks: object, tested: bool = True) -> str:
    """The same rule for checks that are true or false, with no sampling error to test."""
    return verdict("higher" if check else "lower" for check in checks) if tested else NOT_TESTED


def scope(p: SimpleNamespace) -> str:
    """What a claim about the paper's tables must add, to name what ran."""
    cones = [LABELS[name] for name in CONES if name in p.activations]
    parts = [f"only {cones[0]}"] if len(cones) == 1 else []
    if set(p.widths) != set(WIDTHS):
        parts.append(f"at width {' and '.join(map(str, sorted(p.widths)))}")
    if getattr(p, "backbone", "vgg16") != "vgg16":
        parts.append(f"on `{p.backbone}`")
    if p.model:
        parts.append(f"in `{p.model}`")
    return f" ({', '.join(parts)})" if parts else ""
