"""What a user has asked of the figures: a matplotlib style of their own, and SVG.

It is held in the environment, which is how a command tells its kernel. There it also outlasts a
rerun of a notebook's first cell, and stays out of the hashes of code, so it retrains nothing.
"""

import json
import os
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from seesae._messages import say_once

_BY_COMMAND, _BY_NOTEBOOK = "SEESAE_LOOK_OF_COMMAND", "SEESAE_LOOK_OF_NOTEBOOK"


@dataclass(frozen=True)
class Look:
    style: str | None = None
    """The name of a matplotlib style, or the absolute path of a style's file."""
    svg: bool = False
    fixed: bool = False
    """The paper's figures have one look, whatever a notebook asks for."""

    def files(self) -> list[Path]:
        """A style's file is one of a run's inputs."""
        return [Path(self.style)] if self.style and os.path.isabs(self.style) else []

    def for_kernel(self) -> dict[str, str]:
        """Both variables, so that the kernel inherits neither."""
        return {_BY_COMMAND: json.dumps(astuple(self)), _BY_NOTEBOOK: ""}


USUAL, PAPER = Look(), Look(fixed=True)


def checked(style: str | os.PathLike[str] | None, svg: bool) -> Look:
    """From what a user typed."""
    import matplotlib.style  # slow to import

    if style is None:
        return Look(None, svg)
    if not isinstance(style, str | os.PathLike):
        raise ValueError(f"a style is a name, or the path of an .mplstyle file; got {style!r}")
    name, known = os.fspath(style), ["default", *matplotlib.style.available]
    installed = Path(matplotlib.get_configdir(), "stylelib", f"{name}.mplstyle")
    if name in ("default", *matplotlib.style.library):
        name = str(installed) if installed.is_file() else name
    elif Path(name).expanduser().is_file():
        name = str(Path(name).expanduser().absolute())
    else:
        raise ValueError(f"the style {name!r} is no file, nor one of {', '.join(known)}")
    settings_of(name)
    return Look(name, svg)


def settings_of(style: str) -> dict[str, Any]:
    import matplotlib.style

    if not os.path.isabs(style):
        named = {"default": matplotlib.rcParamsDefault} | matplotlib.style.library
        return dict(dict.items(named[style]))  # asking for its backend would start one
    try:
        settings = matplotlib.rc_params_from_file(style, True, use_default_template=False)
    except (ValueError, OSError) as error:
        raise ValueError(f"cannot read the style {style}: {error}") from None
    if not settings:
        raise ValueError(f"the style {style} has no line such as `font.size: 9`")
    return dict(dict.items(settings))


def choose(look: Look) -> None:
    """A notebook's own wish."""
    given = _read(_BY_COMMAND)
    if given.fixed and look != USUAL:
        say_once("The paper has one style, so lab.use_style is ignored: try `seesae run`.")
    os.environ[_BY_NOTEBOOK] = json.dumps(astuple(look))


def current() -> Look:
    """The command line overrules the notebook, as it does for a parameter."""
    given, chosen = _read(_BY_COMMAND), _read(_BY_NOTEBOOK)
    return given if given.fixed else Look(given.style or chosen.style, given.svg or chosen.svg)


def _read(variable: str) -> Look:
    return Look(*json.loads(os.environ.get(variable) or "[]"))
