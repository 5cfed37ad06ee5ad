"""A CEL environment with the parts of Kubernetes's CEL libraries that device selectors use.

The evaluator is cel-expr-python, which wraps the C++ implementation of the CEL project. cel-python and
common-expression-language lack `cel.bind` and optional fields, and put no limit on nested comprehensions. This one
stops an expression at 10,000 iterations or 32 levels of nesting, and matches with RE2. It does not limit the size of
a string, so give it only expressions that the API server has stored: those have passed Kubernetes's cost limit.

The library has no opaque types for Python. A quantity or a semantic version is therefore a CEL `bytes` value that
holds its kind and its canonical text, which makes `==` work as it does in Kubernetes.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

from controllers.kube.quantity import is_quantity, parse_quantity

_QUANTITY = b"quantity:"
_SEMVER = b"semver:"
_NUMBER = r"(?:0|[1-9][0-9]*)"
_PRERELEASE_PART = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"(?P<compared>{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_PRERELEASE_PART}(?:\.{_PRERELEASE_PART})*)?)"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
# Kubernetes takes 1e999999999, which would take minutes to write out as a fraction.
_HUGE_EXPONENT = re.compile(r"[eE][-+]?0*[1-9][0-9]{2}")


def quantity(text: str) -> bytes:
    """The CEL value of a Kubernetes quantity. Raises ValueError."""
    if not is_quantity(text) or _HUGE_EXPONENT.search(text):
        raise ValueError(f"{text!r} is not a quantity")
    return _encode_quantity(Fraction(parse_quantity(text)))


def semver(text: str) -> bytes:
    """The CEL value of a semantic version, without the build metadata that comparisons ignore. Raises ValueError."""
    if not (match := _VERSION.fullmatch(text)):
        raise ValueError(f"{text!r} is not a semantic version")
    return _SEMVER + match["compared"].encode()


def environment(*variables: str) -> cel.Env:
    """An environment in which these variables may hold values of any type."""
    text = cel.Type.STRING
    opaque = cel.Type.BYTES
    integer = cel.Type.INT
    boolean = cel.Type.BOOL
    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.DYN),
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        functions=[
            _declare("quantity", [text], opaque, quantity, method=False),
            _declare("semver", [text], opaque, semver, method=False),
            _declare("compareTo", [opaque, opaque], integer, _compare),
            _declare("isGreaterThan", [opaque, opaque], boolean, lambda left, right: _compare(left, right) > 0),
            _declare("isLessThan", [opaque, opaque], boolean, lambda left, right: _compare(left, right) < 0),
            _declare("asApproximateFloat", [opaque], cel.Type.DOUBLE, lambda value: float(_decode_quantity(value))),
            _declare("major", [opaque], integer, lambda value: _precedence(value)[0]),
            _declare("minor", [opaque], integer, lambda value: _precedence(value)[1]),
            _declare("patch", [opaque], integer, lambda value: _precedence(value)[2]),
        ],
    )


def _declare(
    name: str, parameters: list[cel.Type], result: cel.Type, function: Callable[..., object], *, method: bool = True
) -> cel.FunctionDecl:
    return cel.FunctionDecl(name, [cel.Overload(name, result, parameters, is_member=method, impl=function)])


def _compare(left: bytes, right: bytes) -> int:
    key: Callable[[bytes], Any] = _decode_quantity if left.startswith(_QUANTITY) else _precedence
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _encode_quantity(value: Fraction) -> bytes:
    return _QUANTITY + str(value).encode()


def _decode_quantity(value: bytes) -> Fraction:
    return Fraction(_text_of(value, _QUANTITY))


def _precedence(version: bytes) -> tuple[Any, ...]:
    """A sort key: the three numbers, then a release after its pre-releases, in which numbers come before words."""
    release, _, prerelease = _text_of(version, _SEMVER).partition("-")
    parts = [(0, int(part)) if part.isdecimal() else (1, part) for part in prerelease.split(".")]
    return *map(int, release.split(".")), not prerelease, parts


def _text_of(value: bytes, kind: bytes) -> str:
    if not value.startswith(kind):
        raise ValueError("no such overload")
    return value.removeprefix(kind).decode()
