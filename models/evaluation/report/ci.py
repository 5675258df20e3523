"""A report in the forms that CI systems show: JUnit XML, and a summary in Markdown."""

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from pixrinse.models.evaluation.gate import Check
from pixrinse.models.evaluation.records import Comparison, Report, Share, Summary

SHOWN = 10  # Lines of each long list in the summary.

Table = list[list[str]]  # The first row holds the headings.


def results_table(summary: Summary) -> Table:
    rows: list[tuple[str, str, str, Share]] = [(r.threat or "", r.title, r.purifier, r) for r in summary.results]
    rows += [(case.threat, "worst case", case.purifier, case) for case in summary.worst_case]
    if certified := summary.certified:
        rows += [("certified", f"any, L2 {point.radius_l2:g}", certified.purifier, point) for point in certified.curve]
    table = [["threat", "attack", "purifier", "images", "accuracy", "95% interval", "flagged"]]
    for threat, title, purifier, row in rows:
        (low, high), flagged = row.ci95, getattr(row, "flagged", None)
        figures = [str(row.images), f"{row.accuracy:.1%}", f"{low:.1%} to {high:.1%}"]
        table.append([threat, title, purifier, *figures, "" if flagged is None else f"{flagged:.1%}"])
    return table if any(line[-1] for line in table[1:]) else [line[:-1] for line in table]


def comparison_table(comparison: Comparison) -> Table:
    table = [["threat", "attack", "purifier", "old", "new", "lost", "gained", "p", "verdict"]]
    for row in comparison.rows:
        figures = [f"{row.old:.1%}", f"{row.new:.1%}", str(row.lost), str(row.gained), f"{row.p_value:.3f}"]
        table.append([row.threat or "", row.title, row.purifier, *figures, "regressed" if row.regressed else ""])
    return table


def changes_table(comparison: Comparison, limit: int) -> Table:
    table = [["image", "change", "attack", "purifier", "old", "new"]]
    for image in comparison.changed[:limit]:
        attack = f"{image.threat or ''} {image.title}".strip()
        table.append([image.name, "lost" if image.lost else "gained", attack, image.purifier, image.old, image.new])
    return table


def markdown(report: Report, checks: Sequence[Check] = (), comparison: Comparison | None = None) -> bytes:
    blocks = [f"## Attack evaluation: {_escaped(report.spec.name or report.id)}"]
    if checks:
        blocks.append(f"**The gate {'passed' if all(check.passed for check in checks) else 'failed'}.**")
        blocks.append(_bullets(f"{'Passed' if check.passed else 'FAILED'}: {check.text}" for check in checks))
    if report.recommendation:
        blocks += ["### Recommendation", _bullets(report.recommendation)]
    if "profile_name" in report.provenance:
        profile = f"Profile {report.provenance['profile_name']}, version {report.provenance['profile_version']}."
        blocks.append(_escaped(profile))
    if comparison:
        blocks += ["### Against the baseline", _bullets([comparison.text, *comparison.notes])]
        blocks.append(_table(comparison_table(comparison)))
        if comparison.changes:
            blocks += [f"Changed answers: {comparison.changes:,}.", _table(changes_table(comparison, SHOWN))]
    blocks += ["### Results", _table(results_table(report))]
    if report.warnings:
        blocks += ["### Warnings", _bullets(report.warnings)]
    if report.hardest:
        rows = [[i.name, i.class_name, f"{i.failures} of {i.rows}", i.mistaken_for] for i in report.hardest[:SHOWN]]
        blocks += ["### Images that fail most often", _table([["image", "class", "wrong in", "taken for"], *rows])]
    return "\n\n".join(blocks).encode() + b"\n"


def junit(name: str, checks: Sequence[Check], summary: Summary | None = None) -> bytes:
    """A test case for each of the gate's checks, and one for each figure. Only the checks can fail."""
    cases = [("gate", check) for check in checks]
    for threat, title, purifier, images, accuracy, interval, *_ in results_table(summary)[1:] if summary else ():
        figure = Check(f"{threat} {title}".strip(), True, f"{accuracy} of {images} images ({interval})")
        cases.append((purifier, figure))
    failures = sum(not check.passed for _, check in cases)
    totals = {"name": _plain(name), "tests": str(len(cases)), "failures": str(failures), "errors": "0"}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for group, check in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=_plain(f"pixrinse.{group}"), name=_plain(check.name))
        text = _plain(check.text)
        if check.passed:
            ElementTree.SubElement(case, "system-out").text = text
        else:
            ElementTree.SubElement(case, "failure", message=text).text = text
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_escaped(line)}" for line in lines)


def _table(table: Table) -> str:
    lines = [f"| {' | '.join(map(_escaped, row))} |" for row in table]
    return "\n".join([lines[0], "|---" * len(table[0]) + "|", *lines[1:]])


def _escaped(text: str) -> str:
    """A file's name could otherwise make a link, a tag or another cell."""
    return re.sub(r"[\\`*_\[\]<>|~&#!$@]|:(?=//)|(?<=www)\.", r"\\\g<0>", _plain(text))


def _plain(text: str) -> str:
    """XML cannot hold control characters, and a line break would end a row of Markdown."""
    return "".join(character if character.isprintable() else " " for character in text)
