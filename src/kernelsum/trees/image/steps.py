"""The build step that made each layer, as its author would know it."""

import re

_LONGEST = 120
# Builders wrap a step in its build arguments and its shell.
_WRAPPING = r"(?:RUN )?(?:\|\d+ .*?)?/bin/(?:ba)?sh -c (#\(nop\) )?"


def steps(history: object, layers: int) -> list[str]:
    """One for each layer. All are empty unless the history accounts for exactly these layers."""
    items = [item for item in history if isinstance(item, dict)] if isinstance(history, list) else []
    made = [str(item.get("created_by") or "") for item in items if not item.get("empty_layer")]
    return list(map(_short, made)) if len(made) == layers else [""] * layers


def _short(command: str) -> str:
    command = " ".join(command.split()).removesuffix(" # buildkit")
    if wrapping := re.match(_WRAPPING, command):
        command = ("" if wrapping[1] else "RUN ") + command[wrapping.end() :]
    return command if len(command) <= _LONGEST else f"{command[: _LONGEST - 3]}..."
