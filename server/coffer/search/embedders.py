"""Selects, loads and downloads the embedding model. Importing this module loads no model."""

import os
import tempfile
from pathlib import Path

import msgspec
import platformdirs

from coffer.errors import UnavailableError
from coffer.search.embedding_types import TOKENIZER_FILE, WEIGHTS_FILE, Embedder

__all__ = [
    "MODEL_REPOSITORY",
    "WEIGHTS_FILE",
    "EmbeddingSettings",
    "download_model",
    "get_model_directory",
    "has_model",
    "load_embedder",
]

MODEL_REPOSITORY = "Xenova/all-MiniLM-L6-v2"


class EmbeddingSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`[embedding]` in config.toml."""

    dir: str | None = None
    base_url: str | None = None
    name: str | None = None
    key_file: str | None = None
    allow_remote: bool = False
    """Consent to a model that Ollama on this machine forwards to another host."""

    def __post_init__(self) -> None:
        if bool(self.base_url) != bool(self.name):
            raise ValueError("an embedding endpoint needs both `base_url` and `name`")


def get_model_directory(settings: EmbeddingSettings) -> Path:
    configured_path = settings.dir or os.environ.get("COFFER_MODEL_DIR")
    return Path(configured_path).expanduser() if configured_path else platformdirs.user_cache_path("coffer") / "model"


def _has_model_files(directory: Path) -> bool:
    return (directory / WEIGHTS_FILE).is_file() and (directory / TOKENIZER_FILE).is_file()


def has_model(settings: EmbeddingSettings) -> bool:
    """Return whether `load_embedder` has an endpoint or model files to load."""
    return bool(settings.base_url) or _has_model_files(get_model_directory(settings))


def load_embedder(settings: EmbeddingSettings) -> Embedder | None:
    """Return the embedder for `settings`, or None if there is none. It never downloads a model."""
    if settings.base_url and settings.name:
        from coffer.search.remote_embedder import RemoteEmbedder

        return RemoteEmbedder(settings.base_url, settings.name, settings.key_file, allow_remote=settings.allow_remote)
    if not has_model(settings):
        return None
    from coffer.search.local_embedder import LocalEmbedder

    return LocalEmbedder(get_model_directory(settings))


def download_model(directory: Path) -> None:
    """Download the default model into `directory`, unless it is present. Each file is installed atomically."""
    if _has_model_files(directory):
        return
    from huggingface_hub import hf_hub_download

    try:
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory, prefix=".pull-") as staging:
            names = (TOKENIZER_FILE, f"onnx/{WEIGHTS_FILE}")
            downloads = [hf_hub_download(MODEL_REPOSITORY, name, local_dir=staging, token=False) for name in names]
            for file in map(Path, downloads):
                file.replace(directory / file.name)
    except Exception as error:  # huggingface_hub propagates the exceptions of its HTTP library.
        raise UnavailableError(f"Cannot download {MODEL_REPOSITORY} into {directory}: {error}") from error
