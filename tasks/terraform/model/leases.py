"""Read the Lease with which the `kubernetes` backend locks a state."""

import json
from datetime import datetime

from tasks.terraform.model.diagnostics import StateLock
from tasks.terraform.model.keys import Json
from tasks.terraform.model.kinds import LOCK_INFO

_PROTOBUF = b"k8s\0"


def holder_of(lease: Json | None) -> str:
    return str(lease["spec"].get("holderIdentity") or "") if lease else ""


def info_of(lease: Json | None) -> str:
    return str((lease["metadata"].get("annotations") or {}).get(LOCK_INFO, "")) if lease else ""


def lock_in_lease(lease: Json | None) -> StateLock | None:
    """Return the lock that a Lease holds, if it can be read."""
    try:
        info = json.loads(info_of(lease))
        created = datetime.fromisoformat(info["Created"])
        lock = StateLock(info["ID"], info["Who"], info["Operation"], created)
    except (KeyError, TypeError, ValueError):
        return None
    return lock if created.tzinfo and lock.id == holder_of(lease) else None


def read_lock_request(body: bytes) -> tuple[str, str]:
    """Return the holder and the lock's description in a Lease that the CLI sends.

    Since client-go 0.32 that is protobuf, whose field numbers are in Kubernetes' generated.proto.
    """
    if not body.startswith(_PROTOBUF):
        lease = json.loads(body)
        return holder_of(lease), info_of(lease)
    lease = _field(body.removeprefix(_PROTOBUF), 2)
    metadata, spec = _field(lease, 1), _field(lease, 2)
    annotations = {_field(entry, 1): _field(entry, 2) for entry in _fields(metadata, 12)}
    return _field(spec, 1).decode(), annotations.get(LOCK_INFO.encode(), b"").decode()


def _field(message: bytes, number: int) -> bytes:
    return next(iter(_fields(message, number)), b"")


def _fields(message: bytes, number: int) -> list[bytes]:
    """Return the strings or messages that have this number. A Lease's other fields are integers."""
    found, at = [], 0
    while at < len(message):
        tag, at = _varint(message, at)
        length, at = _varint(message, at)
        if tag & 7 == 2:
            if tag >> 3 == number:
                found.append(message[at : at + length])
            at += length
    return found


def _varint(message: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("not protobuf")
