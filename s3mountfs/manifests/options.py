"""What the user said about manifests."""

from dataclasses import dataclass

from s3mountfs.errors import ConfigError
from s3mountfs.manifests.keys import Key, parse_key

AUTO = "auto"
OFF = "off"
FORMATS = (
    "imaginaire",
    "jsonl",
    "csv",
    "parquet",
    "list",
    "columns",
    "json",
    "json-object",
    "aws-ls",
    "ls",
    "sagemaker",
    "inventory",
    "index",
)
LAYOUTS = ("folder", "bucket-root", "base-folder", "lmdb")
SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "bar": "|", "space": " "}
LABEL_SEPARATORS = SEPARATORS | {"none": ""}


@dataclass(frozen=True)
class ManifestOptions:
    """Raises ConfigError for values that cannot work."""

    locations: tuple[str, ...] = (AUTO,)
    """Object URIs, local files and brace patterns, or one of AUTO and OFF."""
    format: str | None = None
    keys: tuple[str, ...] = ()
    """As `parse_key` takes them."""
    url_keys: tuple[str, ...] = ()
    layout: str | None = None
    label: str | None = None
    separator: str | None = None
    """A key of SEPARATORS."""
    label_separator: str | None = None
    """A key of LABEL_SEPARATORS."""
    ignored: tuple[str, ...] = ()
    """Words that stand among the names, and name no file."""
    allow_missing: bool = False

    def __post_init__(self) -> None:
        for word in (AUTO, OFF):
            if word in self.locations and len(self.locations) > 1:
                raise ConfigError(f"--manifest {word} cannot be combined with another --manifest.")
        for name, choices in {"format": FORMATS, "layout": LAYOUTS, "separator": SEPARATORS}.items():
            if getattr(self, name) not in (None, *choices):
                raise ConfigError(f"--manifest-{name} must be one of {', '.join(choices)}.")
        if self.label_separator and not self.label:
            raise ConfigError("--manifest-label-separator needs --manifest-label.")
        if self.label and self.off:
            raise ConfigError("--manifest-label needs a manifest. Leave it out, or --manifest off.")
        if not all(self.locations):
            raise ConfigError("--manifest is empty. Give auto, off, a file, an s3:// URI or a brace pattern.")
        if not all(field.strip() for field in self.fields):
            raise ConfigError("--manifest-key and --manifest-url-key need the name of a field.")

    @property
    def selection(self) -> list[Key]:
        keys = list(map(parse_key, dict.fromkeys(self.keys)))
        urls = (Key(field, (field,)) for field in dict.fromkeys(self.url_keys))
        return keys + [url for url in urls if all(url.fields != key.fields for key in keys)]

    @property
    def fields(self) -> list[str]:
        """All that the keys are made of."""
        return list(dict.fromkeys(field for key in self.selection for field in key.fields))

    @property
    def off(self) -> bool:
        return self.locations == (OFF,)

    @property
    def explicit(self) -> bool:
        """Whether the user named the manifests, so that mounting needs no LIST."""
        return self.locations not in ((), (AUTO,), (OFF,))
