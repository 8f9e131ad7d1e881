"""Remove secret values from text bound for a status, an Event or a log.

It finds the values that it was given, plain, quoted, encoded or wrapped over lines. It also
finds any eight characters in a row of one. It cannot find what a module has otherwise transformed.
"""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

MASK = "[redacted]"

# Masking anything shorter would shred ordinary words and so reveal the value.
_SHORTEST = 4
_SHORTEST_PART = 8
_FEW_PARTS = 200
_SCHEME = re.compile(r"^[a-z+]+://")
# A line of a file, whose names and punctuation are no secret.
_SETTING_OR_COMMENT = re.compile(r'[\w.-]+( += |: )|[\s{\[]*"[^"]*"\s*[:=]|(#|//) |-----')
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"(?!\s*[:=])|"(?:[^"\\]|\\.)*"')
_ASSIGNED = re.compile(r"^[\w.\- ]+[=:]\s*(.+)$")
_URL_USER = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_URL_TOKEN = re.compile(
    r"(?i)([?&][\w-]*(?:sshkey|token|secret|signature|sig|password|credential|access_key)[\w-]*=)"
    r"[^&\s\"']+"
)
# Up to the last `@`, since a password that was not percent-encoded may hold any character.
_LOGIN = re.compile(r"://([^:/\s]*):(.+)@")
_PASSWORD_SETTING = re.compile(r"(?i)\bpassword\s*=\s*(?:'((?:[^'\\]|\\.)*)'|([^\s&]+))")
_SECRET_SETTING = re.compile(
    r'(?i)(?:secret_key|token|password|access_key|conn_str)(?:"?\s*=|":)(.+)'
)
_KEYWORDS = frozenset({"true", "false", "null"})
_HTML_ESCAPES = {ord(sign): f"\\u{ord(sign):04x}" for sign in "<>&"}


class Redactor:
    """Collects the secret values of one run, and masks them."""

    def __init__(self) -> None:
        self._forms: set[str] = set()
        self._divisible: set[str] = set()
        """The forms whose parts are secret too."""

    def add(self, value: str, *, in_part: bool = True) -> None:
        """Treat `value` as secret, and with `in_part`, each long enough part of it."""
        for text in map(str.strip, (value, *_passwords_in(value))):
            if len(text) >= _SHORTEST and text not in _KEYWORDS:
                self._forms |= _forms(text)
                self._divisible |= _forms(_SCHEME.sub("", text)) if in_part else set()

    def add_document(self, content: str) -> None:
        """Treat a file as secret, with each line and value that an error might quote alone."""
        self.add(content, in_part=False)
        for line in map(str.strip, content.splitlines()):
            self.add(line, in_part=not _SETTING_OR_COMMENT.match(line))
            for value in _values_in(line):
                self.add(value)

    def add_settings(self, text: str) -> None:
        """Treat as secret the values in HCL or JSON whose names say that they are."""
        for value in _SECRET_SETTING.findall(text):
            self.add(value.strip(' ",\r'))

    def add_json(self, value: Any) -> None:
        """Treat every string and number inside `value` as secret."""
        if isinstance(value, dict):
            value = list(value.values())
        if isinstance(value, list):
            for item in value:
                self.add_json(item)
        elif isinstance(value, str):
            self.add_document(value)
        else:
            self.add(json.dumps(value))

    def __call__(self, text: str) -> str:
        return _without_parts(self.whole_values(text), "\0".join(self._divisible))

    def whole_values(self, text: str) -> str:
        """Mask whole values only. This suits a name that must still match, such as an address."""
        for form in sorted(self._forms, key=len, reverse=True):
            words = form.split()
            if all(word in text for word in words):
                # The CLI wraps its messages, so any space may have become a line break.
                text = re.sub(r"\s+".join(map(re.escape, words)), MASK, text)
        return _URL_TOKEN.sub(rf"\1{MASK}", _URL_USER.sub(MASK, text))


def _without_parts(text: str, secrets: str) -> str:
    parts = list(_parts(text.replace("\n", " "))) if secrets else []
    if len(parts) < _FEW_PARTS:
        secret_parts = {part for part in parts if part in secrets}
    else:  # One run over the secrets, where a search for each part would take seconds.
        secret_parts = set(parts).intersection(_parts(secrets))
    pieces: list[str] = []
    masked_to = 0
    for start, part in enumerate(parts):
        if part in secret_parts:
            if start > masked_to or not pieces:
                pieces += [text[masked_to:start], MASK]
            masked_to = start + _SHORTEST_PART
    return "".join([*pieces, text[masked_to:]])


def _parts(text: str) -> Iterator[str]:
    starts = range(len(text) - _SHORTEST_PART + 1)
    return (text[start : start + _SHORTEST_PART] for start in starts)


def _passwords_in(address: str) -> Iterator[str]:
    """Yield a connection string's password, and each piece that a URL parser may cut from it."""
    for quoted, bare in _PASSWORD_SETTING.findall(address):
        yield from (quoted or bare, unquote(bare))
    for user, password in _LOGIN.findall(address):
        pieces = re.split(r"[/?#@:&=\s]", password)
        yield from (password, unquote(password), *pieces)
        # However short they are, Go quotes these: as a host, as a port and as a bad escape.
        for end in re.finditer(r"[/?#]", password):
            head = password[: end.start()]
            yield from (f"{user}:{head}", f'":{head.rpartition(":")[2]}"')
        yield from (f'"{escape}"' for escape in re.findall(r"%..", password))


def _values_in(line: str) -> Iterator[str]:
    for match in _QUOTED.finditer(line):
        if match[1]:
            yield match[1]
            yield re.sub(r'\\(["\\])', r"\1", match[1])
    if assigned := _ASSIGNED.match(line):
        yield assigned[1].strip("\"',")
    for user in _URL_USER.findall(line):
        yield user.rpartition(":")[2]


def _forms(value: str) -> set[str]:
    raw = value.encode(errors="replace")
    quoted = json.dumps(value, ensure_ascii=False)[1:-1]
    jsonencoded = quoted.translate(_HTML_ESCAPES)
    return {value, quoted, jsonencoded, quote(raw, safe=""), base64.b64encode(raw).decode()}
