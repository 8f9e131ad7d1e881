"""The command that prints the RBAC rules of a fleet's own controllers."""


def rbac() -> None:
    """Print chart values that give your own controllers their RBAC rules.

    They cover what each module:object entry of CONTROLLERS watches, and its plug-in's permissions.
    """
    import yaml

    from app.api.loading import entries, installed_names, load_controllers
    from app.api.permissions import as_rules, guess_plural, watcher_needs, worker_needs
    from app.core.errors import FleetError
    from app.dashboard.permissions import flower_needs
    from app.settings import Settings

    own = [e for e in entries(Settings.load().controllers) if e not in installed_names()]
    if not own:
        raise FleetError(
            "CONTROLLERS names only controllers whose rules the chart has. Set it to module:object."
        )
    definitions = load_controllers(",".join(own))
    roles = {"watcher": watcher_needs, "worker": worker_needs, "flower": flower_needs}
    values = {
        role: {"extraRules": as_rules(needs(definitions, guess_plural))}
        for role, needs in roles.items()
    }
    print(yaml.safe_dump(values, default_flow_style=None, sort_keys=False), end="")
