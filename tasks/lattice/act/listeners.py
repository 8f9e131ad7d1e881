"""Keep a service's listeners, and the rules on each, right."""

from collections.abc import Mapping

from tasks.lattice.act.rules import action_key, match_json, read_rules, sync_rules
from tasks.lattice.act.session import SyncSession
from tasks.lattice.model import names
from tasks.lattice.model.desired import Backend, DesiredService, Json, Port, Shares

_NO_MATCH = {"fixedResponse": {"statusCode": 404}}
_NO_BACKEND = {"fixedResponse": {"statusCode": 500}}


def read_listeners(session: SyncSession, service: Json) -> list[Json]:
    def read() -> list[Json]:
        return session.aws.items("ListListeners", serviceIdentifier=service["id"])

    return session.cache.get_or_read(f"listeners:{service['id']}", read)


def listener_parts(session: SyncSession, service: Json) -> list[tuple[str, str]]:
    """The ARN and a label of each listener and rule."""
    parts = []
    for listener in read_listeners(session, service):
        parts.append((listener["arn"], _label(listener)))
        if listener["protocol"] != "TLS_PASSTHROUGH":
            rules = read_rules(session, _ids(service, listener))
            parts += [(rule["arn"], f"rule {rule['name']}") for rule in rules]
    return parts


def sync_listeners(
    session: SyncSession, service: Json, wanted: DesiredService, groups: Mapping[Backend, Json]
) -> None:
    listeners = read_listeners(session, service)
    stale = [found for found in listeners if _port(found) not in wanted.ports]
    tags = session.tags_for(wanted.tags)
    default = _forward(wanted.passthrough, groups) if wanted.passthrough else _NO_MATCH
    rules = [
        {
            "priority": r.priority,
            "match": match_json(r.match),
            "action": _forward(r.backends, groups),
        }
        for r in wanted.rules
    ]
    for port in wanted.ports:
        if found := next((found for found in listeners if _port(found) == port), None):
            _sync_default(session, service, found, default)
        else:
            _make_room(session, service, stale, port)
            listeners.append(found := _create(session, service, port, default, tags))
        if not wanted.passthrough:
            sync_rules(session, _ids(service, found), port.number, rules, tags)
    for listener in stale:
        delete_listener(session, service, listener)


def delete_listener(session: SyncSession, service: Json, listener: Json) -> None:
    session.change("DeleteListener", _label(listener), **_ids(service, listener))
    read_listeners(session, service).remove(listener)


def _ids(service: Json, listener: Json) -> Json:
    return {"serviceIdentifier": service["id"], "listenerIdentifier": listener["id"]}


def _port(listener: Json) -> Port:
    return Port(listener["port"], listener["protocol"])


def _label(listener: Json) -> str:
    return f"listener {listener['protocol']} {listener['port']}"


def _forward(shares: Shares, groups: Mapping[Backend, Json]) -> Json:
    weights: dict[str, int] = {}
    for backend, weight in shares:
        if found := groups.get(backend):
            weights[found["id"]] = min(weights.get(found["id"], 0) + weight, 999)
    targets = [{"targetGroupIdentifier": id_, "weight": weight} for id_, weight in weights.items()]
    return {"forward": {"targetGroups": targets}} if targets else _NO_BACKEND


def _make_room(session: SyncSession, service: Json, stale: list[Json], port: Port) -> None:
    """Delete a stale listener early if it holds the new one's port, or the quota is used up."""
    blocking = [listener for listener in stale if listener["port"] == port.number]
    if len(read_listeners(session, service)) >= session.settings.lattice_listeners_per_service:
        blocking = blocking or stale[:1]
    for listener in blocking:
        delete_listener(session, service, listener)
        stale.remove(listener)


def _create(session: SyncSession, service: Json, port: Port, default: Json, tags: Json) -> Json:
    params = {
        "name": names.listener_name(session.owner, port.number, port.protocol),
        "port": port.number,
        "protocol": port.protocol,
        "defaultAction": default,
    }
    answer = session.change(
        "CreateListener", _label(params), serviceIdentifier=service["id"], tags=tags, **params
    )
    session.cache.put(f"rules:{answer['id']}", [])
    return params | {"id": answer["id"], "arn": answer["arn"]}


def _sync_default(session: SyncSession, service: Json, listener: Json, default: Json) -> None:
    ids = _ids(service, listener)
    if "defaultAction" not in listener:
        if default == _NO_MATCH and _is_as_created(session, listener):
            listener["defaultAction"] = default
        else:
            listener["defaultAction"] = session.aws.call("GetListener", **ids)["defaultAction"]
    if action_key(listener["defaultAction"]) != action_key(default):
        what = f"default action of {_label(listener)}"
        session.change("UpdateListener", what, **ids, defaultAction=default)
        listener["defaultAction"] = default


def _is_as_created(session: SyncSession, listener: Json) -> bool:
    """Whether we made the listener and nobody updated it, so that its default is still 404."""
    ours = names.listener_name(session.owner, listener["port"], listener["protocol"])
    created = listener.get("createdAt")
    return bool(listener["name"] == ours and created and created == listener.get("lastUpdatedAt"))
