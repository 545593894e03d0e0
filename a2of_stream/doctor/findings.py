"""What a check found, and how that is shown."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

from a2of_stream.common.redaction import redact


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "problem"]  # a note is something absent or unknown, which may not matter
    topic: str
    text: str
    advice: str | None = None

    def __str__(self) -> str:
        advice = "".join(f"\n{'':<23}→ {line}" for line in (self.advice or "").splitlines())
        level = self.level.upper() if self.level == "problem" else self.level
        return redact(f"{level:<8} {self.topic:<13} {self.text}{advice}")


def ok(topic: str, text: str) -> Finding:
    return Finding("ok", topic, text)


def note(topic: str, text: str, advice: str) -> Finding:
    return Finding("note", topic, text, advice)


def problem(topic: str, text: str, advice: str) -> Finding:
    return Finding("problem", topic, text, advice)


def show(findings: Iterable[Finding], as_json: bool) -> None:
    """Text comes line by line, since some checks take seconds."""
    seen = []
    for finding in findings:
        seen.append(finding)
        if not as_json:
            print(finding, flush=True)
    problems = sum(finding.level == "problem" for finding in seen)
    if as_json:
        rows = [{key: value and redact(value) for key, value in asdict(finding).items()} for finding in seen]
        print(json.dumps({"problems": problems, "findings": rows}, indent=2))
    else:
        print(f"{problems or 'No'} problem{'' if problems == 1 else 's'} found.")
