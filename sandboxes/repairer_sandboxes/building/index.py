"""The host's index, proxy and certificate settings, in the form that the installer reads."""

import configparser
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PASSED_VARIABLE = re.compile(
    r"(?i:(https?|all|no)_proxy)|UV_(DEFAULT_INDEX|(EXTRA_)?INDEX(_\w+)?|FIND_LINKS|INSECURE_HOST"
    r"|HTTP_TIMEOUT|EXCLUDE_NEWER)|NPM_CONFIG_REGISTRY|GOPROXY"
)
# pip's option, uv's variable, and what separates several values there.
_UV_VARIABLE_BY_PIP_OPTION = (
    ("index-url", "UV_INDEX_URL", " "),
    ("extra-index-url", "UV_EXTRA_INDEX_URL", " "),
    ("find-links", "UV_FIND_LINKS", ","),
    ("trusted-host", "UV_INSECURE_HOST", " "),
)


@dataclass(frozen=True)
class IndexSettings:
    """Where and how the installer downloads packages."""

    variables: dict[str, str]
    no_index: bool
    certificates: str  # A PEM bundle.
    uv_settings: str  # The user's own uv.toml.
    directories: tuple[Path, ...]  # Local ones that hold packages.


def read_index_settings(environ: Mapping[str, str], local: bool) -> IndexSettings:
    """Read the user's pip and uv settings. `local` is whether the build can mount host paths."""
    import ssl

    config = Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    pip = _pip_options(environ, config)
    variables = {
        variable: separator.join(pip[option].split())
        for option, variable, separator in _UV_VARIABLE_BY_PIP_OPTION
        if pip.get(option)
    }
    if proxy := pip.get("proxy"):
        variables |= {"http_proxy": proxy, "https_proxy": proxy}
    variables |= {
        name: value for name, value in environ.items() if _PASSED_VARIABLE.fullmatch(name)
    }
    # pip installs uv itself in an image, and a set-up command may call it.
    if index := variables.get("UV_DEFAULT_INDEX") or variables.get("UV_INDEX_URL"):
        variables["PIP_INDEX_URL"] = index.split("=", 1)[1] if re.match(r"\w+=", index) else index
    variables["PIP_TRUSTED_HOST"] = variables.get("UV_INSECURE_HOST", "")

    paths = [p.removeprefix("file://") for p in variables.pop("UV_FIND_LINKS", "").split(",")]
    directories = [Path(p).resolve() for p in paths if local and os.path.isdir(p)]
    variables["UV_FIND_LINKS"] = ",".join(
        [*(p for p in paths if "://" in p), *map(str, directories)]
    )
    bundles = [pip.get("cert"), *map(environ.get, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"))]
    return IndexSettings(
        {name: value for name, value in variables.items() if value},
        pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        _first_text(*bundles, ssl.get_default_verify_paths().cafile if local else None),
        _first_text(environ.get("UV_CONFIG_FILE"), config / "uv/uv.toml", "/etc/uv/uv.toml"),
        tuple(directories),
    )


def _pip_options(environ: Mapping[str, str], config: Path) -> dict[str, str]:
    home = Path.home()
    paths = ["/etc/pip.conf", home / ".pip/pip.conf", config / "pip/pip.conf"]
    paths += [
        home / "Library/Application Support/pip/pip.conf",
        environ.get("PIP_CONFIG_FILE", ""),
    ]
    parser = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):
        parser.read(map(str, paths))
    pairs = [
        pair for name in ("global", "install") if name in parser for pair in parser[name].items()
    ]
    pairs += [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs}


def _first_text(*paths: str | Path | None) -> str:
    """Return the text of the first file that can be read."""
    for path in filter(None, paths):
        with suppress(OSError):
            return Path(path).read_text(errors="replace")
    return ""
