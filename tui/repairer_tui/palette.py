"""The themes, and the named styles that all text in the UI uses."""

import os

from rich.theme import Theme as NamedStyles
from textual.color import Color
from textual.theme import BUILTIN_THEMES, Theme

DARK = Theme(
    "repairer-dark",
    primary="#7fb0ff",
    secondary="#6fd3dd",
    accent="#c6a2ff",
    success="#86d993",
    warning="#f0c070",
    error="#ff8791",
    foreground="#d8dcea",
    background="#14161f",
    surface="#1b1e2b",
    panel="#272b3d",
)
LIGHT = Theme(
    "repairer-light",
    primary="#1b5cc4",
    secondary="#0a6e7c",
    accent="#7a3fc9",
    success="#17702f",
    warning="#8f5600",
    error="#bd2435",
    foreground="#232735",
    background="#fbfaf7",
    surface="#f1efe9",
    panel="#e2e0d9",
    dark=False,
)


def initial_theme() -> str:
    """Return the name of the theme that suits the terminal's environment variables."""
    if "NO_COLOR" in os.environ:
        return "ansi-dark"
    if (named := os.environ.get("TEXTUAL_THEME", "")) in (*BUILTIN_THEMES, DARK.name, LIGHT.name):
        return named
    white_background = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
    return LIGHT.name if white_background else DARK.name


def named_styles(theme: Theme) -> NamedStyles:
    """Return the Rich styles, such as "good" and "muted", for a Textual theme."""
    styles = _terminal_styles() if theme.ansi else _blended_styles(theme)
    strong = {"heading": "info", "key": "accent", "path": "accent"}
    styles |= {name: f"bold {styles[colour]}" for name, colour in strong.items()}
    return NamedStyles(styles, inherit=False)


def _blended_styles(theme: Theme) -> dict[str, str]:
    """Return styles that blend the theme's colours with its background."""
    colours = theme.to_color_system().generate()
    background = Color.parse(colours["background"])

    def mix(name: str, share: float = 1.0) -> str:
        return background.blend(Color.parse(colours[name]), share, alpha=1).hex

    return {
        "muted": mix("foreground", 0.66),
        "faint": mix("foreground", 0.34),
        "good": mix("success"),
        "bad": mix("error"),
        "warn": mix("warning"),
        "info": mix("primary"),
        "accent": mix("accent"),
        "literal": mix("secondary"),
        "cursor": f"on {mix('primary', 0.24)}",
        "cursor.idle": f"on {mix('foreground', 0.1)}",
        "added": f"on {mix('success', 0.12)}",
        "removed": f"on {mix('error', 0.12)}",
        "added.word": f"bold on {mix('success', 0.3)}",
        "removed.word": f"bold on {mix('error', 0.3)}",
        **{f"heat.{level}": f"on {mix('warning', 0.055 * level)}" for level in range(1, 5)},
    }


def _terminal_styles() -> dict[str, str]:
    """Return styles for the terminal's own colours, or for none. Attributes replace the tints."""
    return {
        "muted": "none",
        "faint": "dim",
        "good": "green",
        "bad": "red",
        "warn": "yellow",
        "info": "blue",
        "accent": "magenta",
        "literal": "cyan",
        "cursor": "reverse",
        "cursor.idle": "underline",
        "added": "none",
        "removed": "none",
        "added.word": "bold reverse",
        "removed.word": "bold reverse",
        **{f"heat.{level}": "bold" if level == 4 else "none" for level in range(1, 5)},
    }
