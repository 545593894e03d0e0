"""What every section of a configuration has in common, and the reading of YAML files into one."""

import difflib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from a2of_stream.errors import InputError

MAX_YAML_BYTES = 1 << 20
MAX_YAML_DEPTH = 16
_NULLS = {"", "~", "null", "Null", "NULL"}


class Settings(BaseModel):
    """A section. Each stage defines its own, beside the code that it steers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _suggest_near_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return {} if values is None else values  # a section whose keys are all commented out
        for key in values:
            if key not in cls.model_fields:
                near = difflib.get_close_matches(str(key), cls.model_fields, 1)
                hint = f"did you mean '{near[0]}'?" if near else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key '{key}'; {hint}")
        return values


def _from_its_folder(path: Path, info: ValidationInfo) -> Path:
    context = info.context or {}
    folder = Path.cwd() if path in context.get("typed", ()) else context.get("folder", Path.cwd())
    return folder / path.expanduser()


SettingsPath = Annotated[Path, AfterValidator(_from_its_folder)]
Section = TypeVar("Section", bound=BaseModel)


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text for the schema to type: YAML would read the serial 00000411 as an octal number."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent) or self.depth >= MAX_YAML_DEPTH:
            problem = f"aliases and nesting deeper than {MAX_YAML_DEPTH} are not supported"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in _NULLS else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def parse_yaml(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        unseen = "\xa0" in ((error.problem_mark and error.problem_mark.buffer) or "")
        hint = "; it holds a no-break space, which YAML does not take for a space" * unseen
        raise InputError(f"{origin}{line}: {error.problem}{hint}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not UTF-8 text: {str(error).splitlines()[0]}") from error


def read_yaml(path: Path, mend: Callable[[bytes], bytes] = bytes) -> dict[str, Any]:
    """`mend` turns another program's dialect into YAML."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(text) > MAX_YAML_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_YAML_BYTES >> 20} MiB for a YAML file")
    values = parse_yaml(mend(text), path)
    if not isinstance(values, dict):
        raise InputError(f"{path} {'is empty' if values is None else 'must hold lines of `key: value`'}")
    return values


def _override(values: dict[str, Any], assignment: str) -> None:
    """Apply one `--set a.b=VALUE` to `values`."""
    dotted, equals, text = assignment.partition("=")
    *sections, key = dotted.strip().split(".")
    if not equals or not key:
        raise InputError(f"--set takes KEY=VALUE, such as factor=4, and was given '{dotted}'")
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    text = text.strip()
    # Only a list, a mapping or a quoted text is YAML: a URL or a path may hold "#" or ": ".
    values[key] = parse_yaml(text, f"--set {dotted}") if text in _NULLS or text[0] in "[{'\"" else text


def validate(
    section: type[Section],
    values: dict[str, Any],
    origin: object,
    folder: Path | None = None,
    assignments: Sequence[str] = (),
) -> Section:
    """Relative paths start from `folder`. Those in `assignments`, each a `--set`, start from the working directory."""
    for assignment in assignments:
        _override(values, assignment)
    typed = {Path(word.strip(" '\"")) for assignment in assignments for word in re.split(r"[=,\[\]]", assignment)}
    typed |= {Path(assignment.partition("=")[2].strip()) for assignment in assignments}
    try:
        return section.model_validate(values, context={"folder": (folder or Path()).absolute(), "typed": typed})
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        if first["type"].startswith("union_tag"):
            kinds = first["ctx"].get("expected_tags")
            message = f"kind must be one of {kinds}" if kinds else "needs a `kind`"
        where = _dotted_key(values, first["loc"], first["type"] == "missing")
        raise InputError(": ".join(str(part) for part in (origin, where, message) if part)) from error


def _dotted_key(values: Any, location: tuple[int | str, ...], missing: bool) -> str:
    """Pydantic's locations also name the branches of unions, which the user never wrote."""
    keys = []
    for key in location:
        if isinstance(values, dict) and key in values:
            keys.append(key)
            values = values[key]
    return ".".join(map(str, keys + list(location[-1:]) * missing))
