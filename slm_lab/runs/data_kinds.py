"""Decides which files a run may copy without being asked. Run folders get shared, so secrets must stay out."""

import codecs
import re
from pathlib import Path

from slm_lab.lib.secrets import is_secret_name

_TABLES = (".csv", ".tsv", ".parquet", ".feather", ".arrow", ".xls", ".xlsx", ".ods", ".epw")
_ARRAYS = (".npy", ".npz", ".h5", ".hdf5", ".nc", ".mat", ".pt", ".pth", ".onnx", ".safetensors")
_MEDIA = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".wav", ".stl", ".obj")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_KEYS = (".env", ".pem", ".key", ".p12", ".pfx")
_KEY_FILES = re.compile(r"\.env(\..*)?|login\.(json|txt|ya?ml)|[._]netrc|\.pgpass|id_(rsa|dsa|ecdsa|ed25519)")
_LABEL = re.compile(rb"""^[ \t-]*[A-Za-z_]\w*:\s|"[A-Za-z_]\w*"\s*:""", re.MULTILINE)  # a key in YAML or JSON
_NUMBER = re.compile(rb"[-+]?\d*\.?\d*(e[-+]?\d+)?", re.IGNORECASE)
_WORD = re.compile(rb"""[^\s,;\[\]{}"']{6,}""")
_ASSIGNED_TEXT = re.compile(rb"""^([A-Za-z_]\w*)(?:: str)? *= *["'][^"'\s]{8,}["']""", re.MULTILINE)
_MOST_TEXT = 20_000_000  # bytes


def holds_a_secret(path: Path) -> bool:
    """Returns whether a file's name suggests credentials. Such a file is neither copied nor checked for changes."""
    if path.name == "auth.py":  # which is code for logging in
        return False
    return path.suffix.lower() in _KEYS or bool(_KEY_FILES.fullmatch(path.name)) or is_secret_name(path.stem)


def assigns_a_secret(code: bytes) -> bool:
    """Returns whether a module has a line such as `API_KEY = "..."`."""
    return any(is_secret_name(match[1].decode()) for match in _ASSIGNED_TEXT.finditer(code))


def is_plainly_data(path: Path) -> bool:
    """Returns whether a file is in a format for data, or is text with no value that is long enough to be a key."""
    if holds_a_secret(path) or path.name.startswith("."):
        return False
    name = Path(path.stem) if path.suffix in _COMPRESSED else path
    if name.suffix.lower() in _TABLES + _ARRAYS + _MEDIA:
        return True
    if path.stat().st_size > _MOST_TEXT:
        return False
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    words = (word[0] for word in _WORD.finditer(_LABEL.sub(b" ", text)))
    return b"\0" not in text and all(_NUMBER.fullmatch(word) or not re.search(rb"[^\W_]", word) for word in words)
