"""Warnings that a figure is higher than a better attacker would leave it."""

from itertools import permutations

from pixrinse.models.evaluation.records import Row
from pixrinse.models.evaluation.spec import AttackSpec

MIN_STEPS = 10
MIN_SEARCH_STEPS = 1000  # For an attack without gradients.
MIN_DRAWS = 10


def weakness(attack: AttackSpec, random: bool) -> str | None:
    """Why an adaptive attack is too weak to trust, if it is. `random` says whether the purifier draws noise."""
    enough = MIN_STEPS if attack.attack.gradients else MIN_SEARCH_STEPS
    if attack.name != "autoattack" and (attack.steps or 1) < enough:
        return f"it needs {enough} `steps` or more"
    if attack.step_size and attack.epsilon and attack.step_size * (attack.steps or 1) < attack.epsilon:
        return "its steps are too small to reach `epsilon`"
    if random and attack.attack.gradients and (attack.draws or 1) < MIN_DRAWS:
        return f"against a random purifier it needs {MIN_DRAWS} `draws` or more"
    return None


def sanity_checks(rows: list[Row]) -> list[str]:
    """Looks for a missing adaptive attack, for BPDA, and for weaker attacks that beat stronger ones."""
    warnings = []
    if not any(row.threat == "adaptive" for row in rows):
        warnings.append("No adaptive attack was run. These figures say nothing of an attacker who knows the defence.")
    for row in rows:
        if row.gradient == "bpda":
            warnings.append(f"{row.purifier} has no exact gradient. BPDA stood in, which can overstate robustness.")
    for a, b in permutations([row for row in rows if row.epsilon and "targeted" not in row.title], 2):
        if (a.purifier, a.norm) != (b.purifier, b.norm) or (b.epsilon or 0) > (a.epsilon or 0):
            continue
        through_purifier = a.threat == "adaptive" and a.gradient != "none" and a.purifier != "none"
        if through_purifier and (b.threat != "adaptive" or b.gradient == "none") and b.accuracy < a.ci95[0]:
            warnings.append(
                f"On {a.purifier}, {b.threat} {b.title} beat adaptive {a.title}. "
                "The gradients may be masked, so the adaptive figure is too high."
            )
        elif _family(a) == _family(b) and b.epsilon != a.epsilon and b.accuracy < a.ci95[0]:
            warnings.append(f"On {a.purifier}, {a.title} did less than {b.title}. It may need more steps.")
    return list(dict.fromkeys(warnings))


def _family(row: Row) -> tuple[str, str | None, str]:
    """Rows of one family differ only in epsilon and steps."""
    options = [option for option in row.title.split(", ")[1:] if not option.startswith("step")]
    return row.attack, row.threat, ", ".join(options)
