"""Validation of digests and tags. Only a validated digest ever becomes a path or a key, and a tag never does."""

import re

DIGEST = "sha256:[0-9a-f]{64}"
TAG_LENGTH = 320
CODE_PREFIX = "code:"  # after the namespace, in the tag of a job's code
_PART = "[A-Za-z0-9][-A-Za-z0-9_.]*"


class InvalidArtifact(ValueError):
    pass


def is_digest(text: str) -> bool:
    return bool(re.fullmatch(DIGEST, text))


def digest(text: str) -> str:
    if not is_digest(text):
        raise InvalidArtifact(f"{text[:80]!r} is not a digest, which is sha256: and 64 lower-case hexadecimal digits")
    return text


def tag(text: str) -> str:
    if text.startswith("sha256:"):
        raise InvalidArtifact("a tag cannot begin with sha256:, as a digest does")
    if len(text) > TAG_LENGTH:
        raise InvalidArtifact(f"a tag has at most {TAG_LENGTH} characters")
    if not re.fullmatch(f"{_PART}(?:[/:]{_PART})*", text):
        raise InvalidArtifact(
            f"{text!r} is not a tag such as model:v1 or team/train/checkpoint: "
            "each part begins with a letter or digit, and goes on with those, '-', '_' and '.'"
        )
    return text


def reference(text: str) -> str:
    return digest(text) if text.startswith("sha256:") else tag(text)


def short(text: str) -> str:
    return text[:19]


def is_shared(name: str) -> bool:
    """Whether a tag is outside every namespace, so that everyone may read it."""
    return "/" not in name


def code_tag(namespace: str, digest: str) -> str:
    """The tag that keeps an uploaded directory. It holds its own digest, so a later upload never moves it."""
    return f"{namespace}/{CODE_PREFIX}{digest}"


def code_digest(name: str) -> str:
    """The digest in the tag of a job's code, or an empty string for any other tag."""
    match = re.fullmatch(f"[^/]+/{CODE_PREFIX}({DIGEST})", name)
    return match[1] if match else ""
