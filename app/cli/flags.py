"""Give a command the flags that stand for the installed plug-ins' settings.

A setting has a flag if its field has `json_schema_extra={"flag": "--name", "command": "worker"}`.
"""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import typer

from app.api.loading import known_plugins

Command = Callable[[Sequence[str]], None]


class _Flag(NamedTuple):
    name: str
    setting: str
    command: str
    is_switch: bool

    def parameter(self) -> inspect.Parameter:
        option = typer.Option(self.name, help=f"Sets {self.setting}.", show_default=False)
        annotation = Annotated[bool, option] if self.is_switch else Annotated[str, option]
        kind, default = inspect.Parameter.KEYWORD_ONLY, False if self.is_switch else ""
        return inspect.Parameter(self.setting, kind, default=default, annotation=annotation)


def with_flags(name: str, also: str = "") -> Callable[[Command], Callable[..., None]]:
    """The command accepts the flags of the command `also` too, and is told which it was given."""
    flags = [flag for flag in _declared() if flag.command in (name, also)]

    def decorate(command: Command) -> Callable[..., None]:
        def run(**values: object) -> None:
            given = [flag for flag in flags if values[flag.setting]]
            os.environ.update({flag.setting: str(values[flag.setting]) for flag in given})
            command([flag.name for flag in given if flag.command == also])

        parameters = [flag.parameter() for flag in flags]
        run.__name__, run.__doc__ = name, command.__doc__
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _declared() -> Iterator[_Flag]:
    for settings in filter(None, (plugin.settings for plugin in known_plugins())):
        for setting, field in settings.model_fields.items():
            extra: Any = field.json_schema_extra or {}
            if "flag" in extra:
                is_switch = field.annotation is bool
                yield _Flag(extra["flag"], setting.upper(), extra["command"], is_switch)
