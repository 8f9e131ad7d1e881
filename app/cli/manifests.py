"""The commands that print what a cluster needs for a fleet's own controllers."""


def rbac() -> None:
    """Print chart values that give your own controllers their RBAC rules.

    They cover what each module:object entry of CONTROLLERS watches and owns, and its plug-in's
    permissions.
    """
    import yaml

    from app.api.loading import own_controllers
    from app.api.permissions import as_rules, plurals_in, watcher_needs, worker_needs
    from app.core.errors import FleetError
    from app.dashboard.permissions import flower_needs
    from app.settings import Settings

    if not (definitions := own_controllers(Settings.load().controllers)):
        raise FleetError(
            "CONTROLLERS names only controllers whose rules the chart has. Set it to module:object."
        )
    roles = {"watcher": watcher_needs, "worker": worker_needs, "flower": flower_needs}
    values = {
        role: {"extraRules": as_rules(needs(definitions, plurals_in(definitions)))}
        for role, needs in roles.items()
    }
    print(yaml.safe_dump(values, default_flow_style=None, sort_keys=False), end="")


def crds() -> None:
    """Print the CRD of each of your own controllers that has a model."""
    import json

    import yaml

    from app.api.loading import crds_of, own_controllers
    from app.core.errors import FleetError
    from app.settings import Settings

    if not (found := crds_of(own_controllers(Settings.load().controllers))):
        raise FleetError(
            "CONTROLLERS names no controller of a custom kind with a model. Set it to "
            "module:object, and give that Controller a model."
        )
    # Through JSON, so that a part that is used twice is not written as a YAML alias.
    print(yaml.safe_dump_all(json.loads(json.dumps(found)), sort_keys=False), end="")
