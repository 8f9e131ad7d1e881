"""The steps that change Lattice. Each is one call, and knows what Lattice holds after it.

A step may name a thing that an earlier step creates, so its request is put together only when its
turn comes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from tasks.lattice.model.actual import (
    ACTIVE,
    Action,
    Actual,
    Association,
    Listener,
    Rule,
    Service,
    Tags,
    TargetGroup,
    id_in,
)
from tasks.lattice.model.desired import Json, Port, Target
from tasks.lattice.model.wire import action_json, match_json

CLAIM, SERVICE = ":claim", ":service"
"""The subjects of the steps that make a service ours, and of those that change it."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """`what` names the change in a plan and in the log.

    A step follows the earlier steps on its `subject`, such as CLAIM, SERVICE or a group's key, and
    the earlier steps on the subjects that it `needs`. A step that `closes` takes access away, and
    is made even if those are stuck. A step that `opens` lets in requests that were refused.
    """

    operation: ClassVar[str] = ""
    what: str
    subject: str = SERVICE
    needs: frozenset[str] = frozenset({CLAIM})
    closes: bool = False
    opens: bool = False

    def request(self, actual: Actual) -> Json:
        return {"serviceIdentifier": actual.existing.entry["id"]}

    def after(self, actual: Actual, made: Json) -> Actual:
        """Return the state after this step. `made` describes what it created, if that is known."""
        return actual


def _tagged(actual: Actual, made: Json, tags: Tags) -> Actual:
    return replace(actual, tags={**actual.tags, made["arn"]: tags}) if made.get("arn") else actual


@dataclass(frozen=True, kw_only=True)
class Wait(Step):
    """Holds back the steps that follow it. With an `error`, the run ends by raising that."""

    reason: str = "Pending"
    error: Exception | None = None


@dataclass(frozen=True, kw_only=True)
class CreateService(Step):
    operation = "CreateService"
    params: Json

    def request(self, actual: Actual) -> Json:
        return self.params

    def after(self, actual: Actual, made: Json) -> Actual:
        service = Service(self.params | {"arn": "", "status": ACTIVE} | made)
        return _tagged(replace(actual, service=service), made, self.params["tags"])


@dataclass(frozen=True, kw_only=True)
class UpdateService(Step):
    operation = "UpdateService"
    attributes: Json

    def request(self, actual: Actual) -> Json:
        return super().request(actual) | self.attributes

    def after(self, actual: Actual, made: Json) -> Actual:
        return actual.with_service(entry=actual.existing.entry | self.attributes)


@dataclass(frozen=True, kw_only=True)
class DeleteService(Step):
    operation = "DeleteService"


@dataclass(frozen=True, kw_only=True)
class Join(Step):
    operation = "CreateServiceNetworkServiceAssociation"
    network: str
    tags: Tags
    opens: bool = True

    def request(self, actual: Actual) -> Json:
        return super().request(actual) | {"tags": self.tags}

    def after(self, actual: Actual, made: Json) -> Actual:
        new = Association(**{"network_name": self.network} | made)
        every = tuple(sorted((*actual.existing.associations, new), key=lambda found: found.id))
        return _tagged(actual.with_service(associations=every), made, self.tags)


@dataclass(frozen=True, kw_only=True)
class Leave(Step):
    operation = "DeleteServiceNetworkServiceAssociation"
    association: Association

    def request(self, actual: Actual) -> Json:
        return {"serviceNetworkServiceAssociationIdentifier": self.association.id}

    def after(self, actual: Actual, made: Json) -> Actual:
        others = (found for found in actual.existing.associations if found != self.association)
        going = replace(self.association, status="DELETE_IN_PROGRESS")
        return actual.with_service(associations=(*others, going))


@dataclass(frozen=True, kw_only=True)
class ListenerStep(Step):
    port: Port

    def request(self, actual: Actual) -> Json:
        listener = id_in(actual.listener(self.port).arn)
        return super().request(actual) | {"listenerIdentifier": listener}

    def _with_rules(self, actual: Actual, rules: Mapping[str, Rule | None]) -> Actual:
        """Return the state with these rules, by name, added, replaced or removed."""
        listener = actual.listener(self.port)
        kept = filter(None, ({rule.name: rule for rule in listener.rules} | dict(rules)).values())
        ordered = tuple(sorted(kept, key=lambda rule: rule.priority))
        return actual.with_listener(self.port, replace(listener, rules=ordered))

    def _rule(self, actual: Actual, name: str) -> Rule:
        return next(rule for rule in actual.listener(self.port).rules if rule.name == name)


@dataclass(frozen=True, kw_only=True)
class CreateListener(ListenerStep):
    operation = "CreateListener"
    name: str
    default: Action
    tags: Tags

    def request(self, actual: Actual) -> Json:
        return Step.request(self, actual) | {
            "name": self.name,
            "port": self.port.number,
            "protocol": self.port.protocol,
            "defaultAction": action_json(self.default, actual),
            "tags": self.tags,
        }

    def after(self, actual: Actual, made: Json) -> Actual:
        new = Listener(self.port, self.default, arn=made.get("arn", ""))
        return _tagged(actual.with_listener(self.port, new), made, self.tags)


@dataclass(frozen=True, kw_only=True)
class UpdateListener(ListenerStep):
    operation = "UpdateListener"
    default: Action

    def request(self, actual: Actual) -> Json:
        return super().request(actual) | {"defaultAction": action_json(self.default, actual)}

    def after(self, actual: Actual, made: Json) -> Actual:
        changed = replace(actual.listener(self.port), default=self.default)
        return actual.with_listener(self.port, changed)


@dataclass(frozen=True, kw_only=True)
class DeleteListener(ListenerStep):
    operation = "DeleteListener"

    def after(self, actual: Actual, made: Json) -> Actual:
        return actual.with_listener(self.port, None)


@dataclass(frozen=True, kw_only=True)
class CreateRule(ListenerStep):
    operation = "CreateRule"
    rule: Rule
    tags: Tags

    def request(self, actual: Actual) -> Json:
        return super().request(actual) | {
            "name": self.rule.name,
            "priority": self.rule.priority,
            "match": match_json(self.rule.match),
            "action": action_json(self.rule.action, actual),
            "tags": self.tags,
        }

    def after(self, actual: Actual, made: Json) -> Actual:
        new = replace(self.rule, arn=made.get("arn", ""))
        return _tagged(self._with_rules(actual, {new.name: new}), made, self.tags)


@dataclass(frozen=True, kw_only=True)
class UpdateRules(ListenerStep):
    """Makes the rules of these names equal to these, all at once."""

    operation = "BatchUpdateRule"
    rules: tuple[Rule, ...]

    def request(self, actual: Actual) -> Json:
        return super().request(actual) | {"rules": [self._update(actual, r) for r in self.rules]}

    def after(self, actual: Actual, made: Json) -> Actual:
        new = {r.name: replace(r, arn=self._rule(actual, r.name).arn) for r in self.rules}
        return self._with_rules(actual, new)

    def _update(self, actual: Actual, rule: Rule) -> Json:
        old = self._rule(actual, rule.name)
        update: Json = {"ruleIdentifier": id_in(old.arn)}
        if rule.priority != old.priority:
            update["priority"] = rule.priority
        if (rule.match.key, rule.is_foreign) != (old.match.key, old.is_foreign):
            update["match"] = match_json(rule.match)
        if rule.action != old.action:
            update["action"] = action_json(rule.action, actual)
        return update


@dataclass(frozen=True, kw_only=True)
class UpdateRule(UpdateRules):
    operation = "UpdateRule"

    def request(self, actual: Actual) -> Json:
        return ListenerStep.request(self, actual) | self._update(actual, self.rules[0])


@dataclass(frozen=True, kw_only=True)
class DeleteRule(ListenerStep):
    operation = "DeleteRule"
    name: str

    def request(self, actual: Actual) -> Json:
        rule = id_in(self._rule(actual, self.name).arn)
        return super().request(actual) | {"ruleIdentifier": rule}

    def after(self, actual: Actual, made: Json) -> Actual:
        return self._with_rules(actual, {self.name: None})


@dataclass(frozen=True, kw_only=True)
class GroupStep(Step):
    """Its subject is the group's key. A group follows its pods whoever has the service."""

    needs: frozenset[str] = frozenset()

    def request(self, actual: Actual) -> Json:
        return {"targetGroupIdentifier": actual.group_id(self.subject)}


@dataclass(frozen=True, kw_only=True)
class CreateGroup(GroupStep):
    operation = "CreateTargetGroup"
    params: Json

    def request(self, actual: Actual) -> Json:
        return self.params

    def after(self, actual: Actual, made: Json) -> Actual:
        known = self.params["config"] | {"name": self.params["name"], "tags": self.params["tags"]}
        entry = known | {"arn": "", "status": ACTIVE} | made
        return _tagged(actual.with_group(self.subject, TargetGroup(entry)), made, entry["tags"])


@dataclass(frozen=True, kw_only=True)
class UpdateProbe(GroupStep):
    operation = "UpdateTargetGroup"
    health_check: Json

    def request(self, actual: Actual) -> Json:
        return super().request(actual) | {"healthCheck": self.health_check}

    def after(self, actual: Actual, made: Json) -> Actual:
        group = actual.groups[self.subject]
        entry = group.entry | {"healthCheck": self.health_check}
        return actual.with_group(self.subject, replace(group, entry=entry))


@dataclass(frozen=True, kw_only=True)
class DeleteGroup(GroupStep):
    operation = "DeleteTargetGroup"


@dataclass(frozen=True, kw_only=True)
class TargetStep(GroupStep):
    targets: tuple[Target, ...]

    def request(self, actual: Actual) -> Json:
        listed = [{"id": address, "port": port} for address, port in self.targets]
        return super().request(actual) | {"targets": listed}


@dataclass(frozen=True, kw_only=True)
class Register(TargetStep):
    operation = "RegisterTargets"

    def after(self, actual: Actual, made: Json) -> Actual:
        group = actual.groups[self.subject]
        targets = group.targets.union(self.targets).difference(made.get("refused", ()))
        return actual.with_group(self.subject, replace(group, targets=targets))


@dataclass(frozen=True, kw_only=True)
class Deregister(TargetStep):
    operation = "DeregisterTargets"

    def after(self, actual: Actual, made: Json) -> Actual:
        group = actual.groups[self.subject]
        targets = group.targets.difference(self.targets)
        return actual.with_group(self.subject, replace(group, targets=targets))


@dataclass(frozen=True, kw_only=True)
class Tag(Step):
    operation = "TagResource"
    arn: str
    tags: Tags

    def request(self, actual: Actual) -> Json:
        return {"resourceArn": self.arn, "tags": self.tags}

    def after(self, actual: Actual, made: Json) -> Actual:
        tags = {**actual.tags[self.arn], **self.tags}
        return replace(actual, tags={**actual.tags, self.arn: tags})


@dataclass(frozen=True, kw_only=True)
class Untag(Step):
    operation = "UntagResource"
    arn: str
    keys: tuple[str, ...]

    def request(self, actual: Actual) -> Json:
        return {"resourceArn": self.arn, "tagKeys": list(self.keys)}

    def after(self, actual: Actual, made: Json) -> Actual:
        tags = {key: value for key, value in actual.tags[self.arn].items() if key not in self.keys}
        return replace(actual, tags={**actual.tags, self.arn: tags})
