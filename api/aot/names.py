"""Turns users' names into Python and C identifiers. Whatever a name holds, it stays text."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable


def unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def identifiers(names: Iterable[str], sanitise: Callable[[str], str], reserved: Iterable[str] = ()) -> list[str]:
    """A different identifier for each name. Those that need no change have first choice."""
    listed, taken, chosen = list(names), set(reserved), {}
    for position, name in sorted(enumerate(listed), key=lambda pair: sanitise(pair[1]) != pair[1]):
        chosen[position] = unused(sanitise(name), taken)
        taken.add(chosen[position])
    return [chosen[position] for position in range(len(listed))]


def python_identifier(name: str) -> str:
    """A public identifier, since names that begin with an underscore are the package's own."""
    text = "".join(each if f"_{each}".isidentifier() else "_" for each in unicodedata.normalize("NFKC", name))
    text = text if text.isidentifier() and not text.startswith("_") else f"f{text}"
    return f"{text}_" if keyword.iskeyword(text) else text


def c_identifier(name: str) -> str:
    """The result may be a C keyword, so it needs a prefix or a suffix."""
    letters = (each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    text = re.sub(r"[^A-Za-z0-9]", "_", "".join(letters))
    return text if text[:1].isalpha() else f"f{text}"


def c_prefix(name: str) -> str:
    """The prefix of a library's names, which must differ from the system's, such as `X_OK` and `timer_create`."""
    prefix = c_identifier(name)
    return f"{prefix}_net" if prefix.upper() in ("F", "R", "W", "X") or prefix in _SYSTEM_PREFIXES else prefix


def c_string(text: str | bytes) -> str:
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return '"' + "".join(map(_ESCAPES.__getitem__, data)) + '"'


def c_comment(text: str) -> str:
    """One line that can neither end a comment nor form a trigraph."""
    return re.sub(r"(?<=[*/?])(?=[*/?])", " ", text.encode("unicode_escape").decode())


_SYSTEM_PREFIXES = ("epoll", "memfd", "pthread", "timer")
_ESCAPES = [chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in range(256)]
