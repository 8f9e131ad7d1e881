"""Split the arguments of an apply between a plan and the apply of that saved plan."""

from collections.abc import Sequence

_WITH_VALUE = ("var", "var-file", "target", "target-file", "exclude", "exclude-file", "replace")
_SWITCHES = ("refresh", "refresh-only", "destroy")


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return those that shape the plan, which a saved plan ignores or refuses, and the rest."""
    planning: list[str] = []
    rest: list[str] = []
    is_value = False
    for argument in arguments:
        name, equals, _ = argument.lstrip("-").partition("=")
        is_flag = argument.startswith("-") and not is_value
        shapes_plan = is_value or (is_flag and name in (*_WITH_VALUE, *_SWITCHES))
        (planning if shapes_plan else rest).append(argument)
        is_value = is_flag and name in _WITH_VALUE and not equals
    return planning, rest


def variable_arguments(arguments: Sequence[str]) -> list[str]:
    """Return those that set variables, each as one word."""
    chosen, words = [], iter(arguments)
    for argument in words:
        name, equals, _ = argument.lstrip("-").partition("=")
        if argument.startswith("-") and name in ("var", "var-file"):
            chosen.append(argument if equals else f"{argument}={next(words, '')}")
    return chosen
