"""Keep credentials and private paths out of records, logs and reports.

The probe uses this module too, since a text has to be redacted before it is cut.
"""

import functools
import json
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, quote_plus, unquote

# A password may hold an unescaped slash, as base64 does; digits before a slash are a port.
_USER_INFO = re.compile(r"(?<=://)(?:[^/\s]+|[^/\s:@]+:(?!\d+/)[^\s@]+)(?=@)")
_QUERY = re.compile(r"(://[^\s?'\"`]{1,2000}\?)[^\s'\"`)]+")
_SECRET_NAME = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASS(W|PHRASE|CODE)|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY|WEBHOOK"
    r"|KEYS?$|(^|_)(PASS|PW|PAT|AUTH|AUTHORIZATION|BEARER|COOKIE|CREDS|DSN|JWT|KEY)(_?\d*$|_B)"
    r"|(?<!^OLD)(?<!^)PWD$",
    re.IGNORECASE,
)
# A shorter value, such as "true", would blot out ordinary words.
_SHORTEST = 6
_INSTALLED = re.compile(r"(?<![\w.~:/-])/(?:[^\"'\n/]+/)*?lib/python3[\w.]*/(?=site-packages/)")
_COPY = re.compile(r"(?<![\w.~:/-])/(?:[^\"'\n/]+/)*?projects/[0-9a-f]{20}/tree/")
_PACKAGE = os.path.dirname(os.path.abspath(__file__))


def redact(text: str) -> str:
    """Hide the user, password and query of URLs, and the values of secret variables."""
    for secret in _secrets(tuple(os.environ.items())):
        text = text.replace(secret, "***")
    return redact_urls(text)


def redact_urls(text: str) -> str:
    """Hide the credentials in URLs. This gives the same text on every machine."""
    return _QUERY.sub(r"\1***", _USER_INFO.sub("***", text))


def shorten_paths(text: str, project: str | None = None) -> str:
    """Make the paths in a text relative to their package or the project, or start them with `~`."""
    text = text.replace(_PACKAGE + os.sep, "harness/")
    if "site-packages/" in text:
        text = _INSTALLED.sub(_without_environment, text)
    if "/tree/" in text:  # A pin runs a copy of the project.
        text = _COPY.sub(lambda found: _without_environment(found) + "./", text)
    for folder, short in _short_names(project):
        text = re.sub(rf"(?<![\w.~-]){re.escape(folder)}(/|(?![\w-]|\.\w))", short, text)
    return text


def shareable(value: Any) -> Any:
    """Start each path among some values with `~` where it can. `expanduser` gives it back."""
    if isinstance(value, dict):
        return {key: shareable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [shareable(item) for item in value]
    home = os.path.expanduser("~").rstrip(os.sep)
    inside = home and isinstance(value, str) and f"{value}/".startswith(f"{home}/")
    return "~" + value[len(home) :] if inside else value


def _without_environment(found: re.Match[str]) -> str:
    """Drop an environment's folder. Words and other paths may stand before it in the match."""
    before, space, _ = found[0].rpartition(" /")
    return before + space[:1]


@functools.cache
def _short_names(project: str | None) -> list[tuple[str, str]]:
    """Pair each spelling of the project's folder and the home folder with its replacement."""
    home = os.path.expanduser("~")
    pairs = [(project, r".\1")] if project and project != home else []
    return [
        (spelling, short)
        for folder, short in [*pairs, (home, r"~\1")]
        for path in dict.fromkeys([os.path.realpath(folder), os.path.normpath(folder)])
        for spelling in dict.fromkeys(
            [path, quote(path), json.dumps(path)[1:-1], ascii(path)[1:-1]]
        )
        if path != os.sep
    ]


@functools.cache
def _secrets(variables: tuple[tuple[str, str], ...]) -> list[str]:
    """List every spelling of every secret in the environment, the longest first."""
    values = {value for name, value in variables if _SECRET_NAME.search(name)}
    for _, value in variables:
        passwords = [info.split(":", 1)[-1] for info in _USER_INFO.findall(value)]
        values.update(passwords, map(unquote, passwords))
    # A traceback indents the lines of a key, and a log may put a prefix before each.
    pieces = values | {line.strip() for value in values for line in value.splitlines()}
    secrets = [piece for piece in pieces if _is_distinctive(piece)]
    once = {spelling for secret in secrets for spelling in _spellings(secret)}
    return sorted({twice for each in once for twice in _spellings(each)}, key=len, reverse=True)


def _is_distinctive(value: str) -> bool:
    """Say whether a value is unlike an ordinary word or number, which must stay readable."""
    return len(value) >= (8 if value.isalpha() or value.isdigit() else _SHORTEST)


def _spellings(secret: str) -> Iterator[str]:
    """Spell a value as itself, and as Python, JSON, a URL and a shell escape it."""
    raw = os.fsencode(secret)
    yield from (secret, repr(secret)[1:-1], repr(secret + '"')[1:-2], repr(raw)[2:-1])
    yield from (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
    yield from (quote(raw), quote(raw, safe=""), quote_plus(raw), secret.replace("'", "'\"'\"'"))
