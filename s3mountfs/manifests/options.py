"""What the user said about manifests."""

from dataclasses import dataclass

from s3mountfs.errors import ConfigError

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


@dataclass(frozen=True)
class ManifestOptions:
    """Raises ConfigError for values that cannot work."""

    locations: tuple[str, ...] = (AUTO,)
    """Object URIs, local files and brace patterns, or one of AUTO and OFF."""
    format: str | None = None
    keys: tuple[str, ...] = ()
    """Each is FIELD or FIELD=FOLDER."""
    url_keys: tuple[str, ...] = ()
    layout: str | None = None
    label: str | None = None
    separator: str | None = None
    """A key of SEPARATORS."""

    def __post_init__(self) -> None:
        for word in (AUTO, OFF):
            if word in self.locations and len(self.locations) > 1:
                raise ConfigError(f"--manifest {word} cannot be combined with another --manifest.")
        if self.format not in (None, *FORMATS):
            raise ConfigError(f"--manifest-format must be one of {', '.join(FORMATS)}.")
        if self.layout not in (None, *LAYOUTS):
            raise ConfigError(f"--manifest-layout must be one of {', '.join(LAYOUTS)}.")
        if self.separator not in (None, *SEPARATORS):
            raise ConfigError(f"--manifest-separator must be one of {', '.join(SEPARATORS)}.")
        if self.label and self.off:
            raise ConfigError("--manifest-label needs a manifest. Leave it out, or --manifest off.")
        if not all(self.locations):
            raise ConfigError("--manifest is empty. Give auto, off, a file, an s3:// URI or a brace pattern.")
        if not all(key.partition("=")[0] for key in self.keys + self.url_keys):
            raise ConfigError("--manifest-key and --manifest-url-key need the name of a field.")

    @property
    def off(self) -> bool:
        return self.locations == (OFF,)

    @property
    def explicit(self) -> bool:
        """Whether the user named the manifests, so that mounting needs no LIST."""
        return self.locations not in ((), (AUTO,), (OFF,))
