"""YAML files with shared defaults and named mounts.

Only the structure comes from YAML. Every value stays the text that was written, and goes to the same
parser as its flag, so `0644`, `off` and `1e3` mean what they would on the command line.
"""

import codecs
import os
import re
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from s3mountfs.config import values
from s3mountfs.config.option import Option, suggestion
from s3mountfs.config.settings import OPTIONS, Settings
from s3mountfs.config.source import parse_source
from s3mountfs.errors import ConfigError
from s3mountfs.model import MIB

VERSION = "1"
MAX_FILE_BYTES = MIB
MAX_DEPTH = 20

_OPTIONS_BY_KEY = {option.key: option for option in OPTIONS.values()}
_PLACES = ("source", "mountpoint")
_VARIABLE = re.compile(r"\$\$|\$\{(\w+)(?::-([^}]*))?\}|\$\{")
_ODD_SPACES = "\u00a0\u1680" + "".join(map(chr, range(0x2000, 0x200B))) + "\u202f\u205f\u3000"
"""They come with text from a web page or an input method, and look like spaces, but not to YAML."""
_TO_PLAIN_SPACES = dict.fromkeys(map(ord, _ODD_SPACES), " ")
_UP_TO_THE_VALUE = re.compile(r"(?:\s|-(?=\s))*+(?:[\w.<-]++\s*+:\s*+)?")
_UNSEEN = re.compile(f"[\t{_ODD_SPACES}\u200b-\u200f\u2060\ufeff]")
_NULL = "tag:yaml.org,2002:null"
_MERGE = "<<"

Entries = dict[str, yaml.Node]


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: list[str] = []
        root = self._load()
        top = self._entries(root, ("version", "defaults", "mounts"))
        if "version" in top and self._text(top["version"]) != VERSION:
            raise self._error(top["version"], f"this s3mountfs reads version {VERSION}. Upgrade it.")
        defaults = self._entries(top.get("defaults"), _OPTIONS_BY_KEY)
        self._mounts: dict[str, Entries] = {}
        for name, node in self._entries(top.get("mounts"), None).items():
            self._mounts[name] = defaults | self._entries(node, [*_PLACES, *_OPTIONS_BY_KEY])
            for key in _PLACES:
                if key not in self._mounts[name] or _is_null(self._mounts[name][key]):
                    raise self._error(node, f"the mount {name!r} needs a `{key}`.")
        if not self._mounts:
            raise self._error(root, "there is no mount. Add one under `mounts`.")

    def mountpoints(self) -> dict[str, Path]:
        """Each mount's folder by its name. Unmounting needs no more, so nothing else is expanded."""
        folders: dict[str, Path] = {}
        for name, entries in self._mounts.items():
            node = entries["mountpoint"]
            try:
                folder = values.path(self._beside_file(self._text(node)))
            except ValueError as error:
                raise self._error(node, f"{error}.") from None
            for other, taken in folders.items():
                if folder.is_relative_to(taken) or taken.is_relative_to(folder):
                    raise self._error(node, f"{name!r} and {other!r} overlap. Give each its own mountpoint.")
            folders[name] = folder
        return folders

    def settings(self, given: Mapping[str, Any]) -> list[Settings]:
        """Every mount, with the parsed options in `given` and the variables laid over the file's."""
        return [
            self._settings(self._mounts[name], folder, given) for name, folder in self.mountpoints().items()
        ]

    def _settings(self, entries: Entries, mountpoint: Path, given: Mapping[str, Any]) -> Settings:
        source = self._text(entries["source"])
        try:
            parse_source(source)
        except ConfigError as error:
            raise self._error(entries["source"], str(error)) from None
        from_file = {
            option.name: self._value(option, node)
            for key, node in entries.items()
            if (option := _OPTIONS_BY_KEY.get(key))
            and not _is_null(node)
            and option.name not in given
            and not os.environ.get(option.variable, "").strip()
        }
        return Settings.resolve(source, mountpoint, given, from_file)

    def _value(self, option: Option, node: yaml.Node) -> Any:
        several = isinstance(node, yaml.SequenceNode)
        texts = [self._text(item) for item in (node.value if several else [node])]
        if option.parser in (values.path, values.readable_file):
            texts = [self._beside_file(text) for text in texts]
        elif option.parser is values.manifest_location:
            texts = [self._manifest_beside_file(text) for text in texts]
        return option.parse(texts if several else texts[0], f"{self._place(node)}: {option.key}")

    def _beside_file(self, name: str) -> str:
        """Relative paths start at the file, so that it means the same from any working directory."""
        return os.path.join(self._path.parent, os.path.expanduser(name))

    def _manifest_beside_file(self, location: str) -> str:
        is_file = location.lower() not in ("auto", "off") and os.path.exists(self._beside_file(location))
        return self._beside_file(location) if is_file else location

    def _text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self._error(node, "expected one value. Put text that starts with { or [ in quotes.")

        def expand(match: re.Match[str]) -> str:
            if match[0] == "$$":
                return "$"
            if match[1] is None:
                raise self._error(node, "expected ${NAME} or ${NAME:-default}. Write $$ for a dollar sign.")
            value = os.environ.get(match[1]) or match[2]
            if value is None:
                raise self._error(
                    node, f"${{{match[1]}}} is not set. Set it, or write ${{{match[1]}:-default}}."
                )
            return value

        text = _VARIABLE.sub(expand, node.value)
        if not text or "\0" in text:
            raise self._error(node, f"expected some text, not {text!r}.")
        return text

    def _entries(self, node: yaml.Node | None, known: Collection[str] | None, depth: int = 0) -> Entries:
        """A mapping's values by key, with `<<` merged. Keys may be anything if `known` is None."""
        if node is None or _is_null(node):
            return {}
        if not isinstance(node, yaml.MappingNode) or depth > MAX_DEPTH:
            raise self._error(node, "expected lines of the form `key: value`.")
        entries: Entries = {}
        for key_node, value in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._error(key_node, "expected a name before the colon.")
            key = key_node.value if known is None else key_node.value.lower().replace("_", "-")
            if known is not None and key not in known and key != _MERGE:
                raise self._error(key_node, f"unknown key {key_node.value!r}. {_advice(key, known)}")
            if key in entries:
                raise self._error(key_node, f"{key!r} is given twice.")
            entries[key] = value
        return self._entries(entries.pop(_MERGE, None), known, depth + 1) | entries

    def _load(self) -> yaml.Node:
        try:
            with open(self._path, "rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"Cannot read the config {self._path}: {error.strerror}.") from None
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(f"{self._path} is over {values.format_size(MAX_FILE_BYTES)}. Is it a config?")
        try:
            wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            lines = re.split(r"\r\n?|\n", content.decode("utf-16" if wide else "utf-8-sig"))
            self._lines = list(map(_with_plain_spaces, lines))
            text = "\n".join(self._lines)
            self._check_depth(text)
            root: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            # Not str(error), which quotes the file.
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            unseen = self._unseen(line - 1) or self._unseen(line - 2)
            raise ConfigError(
                f"{self._path}, line {line}: this is not valid YAML: {error.problem}.{unseen}"
            ) from None
        except (yaml.YAMLError, ValueError, OverflowError):
            raise ConfigError(f"{self._path} is not a text file in UTF-8 or UTF-16.") from None
        if root is None:
            raise ConfigError(f"{self._path} is empty. Add a mount under `mounts`.")
        return root

    def _check_depth(self, text: str) -> None:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise ConfigError(f"{self._path} is nested more than {MAX_DEPTH} levels deep.")

    def _place(self, node: yaml.Node) -> str:
        return f"{self._path}, line {node.start_mark.line + 1}"

    def _error(self, node: yaml.Node, problem: str) -> ConfigError:
        return ConfigError(f"{self._place(node)}: {problem}{self._unseen(node.start_mark.line)}")

    def _unseen(self, index: int) -> str:
        """A sentence that names a character on this line which an editor does not show, if there is one."""
        if not 0 <= index < len(self._lines) or not (match := _UNSEEN.search(self._lines[index])):
            return ""
        name = f"{unicodedata.name(match[0], 'tab').lower()} (U+{ord(match[0]):04X})"
        return f" Line {index + 1} has a {name} at column {match.start() + 1}. Use only plain spaces."


def _with_plain_spaces(line: str) -> str:
    """Around keys and values. Within a value, an odd space may be meant."""
    start = match.end() if (match := _UP_TO_THE_VALUE.match(line)) else 0
    return line[:start].translate(_TO_PLAIN_SPACES) + line[start:].rstrip(f" {_ODD_SPACES}")


def _is_null(node: yaml.Node) -> bool:
    """An empty value, or `null`, takes back a default. A lone `~` is the home folder."""
    return node.tag == _NULL and node.value != "~"


def _advice(key: str, known: Collection[str]) -> str:
    if key in _PLACES or key in _OPTIONS_BY_KEY:
        return "It belongs to a named mount under `mounts`."
    if "secret" in key or "access-key" in key:
        return "Keys don't belong here. Use `profile` or `credentials-file`."
    return suggestion(key, known)
