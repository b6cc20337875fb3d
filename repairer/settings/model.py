"""Every setting, with its type, default and help text."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, inspect, structs

ProposerName = Literal["history", "templates", "model"]
SandboxName = Literal["docker", "bubblewrap", "process"]
StrategyName = Literal[
    "best-first",
    "beam",
    "breadth-first",
    "depth-first",
    "thompson",
    "refine",
    "self-refine",
    "vote",
    "one-pass",
]
Effort = Literal["low", "medium", "high", "xhigh", "max"]

_DAY_SECONDS = 86_400


# Every setting, with its type, its default and its line of help.


def _about(metavar: str, description: str, *, repo: bool = False, repeat: bool = False) -> Meta:
    """`repo`: a repository's own files may set it. `repeat`: the flag repeats; no commas."""
    return Meta(description=description, extra={"metavar": metavar, "repo": repo, "repeat": repeat})


_Count = Annotated[int, Meta(ge=1, le=10**9)]
_Siblings = Annotated[int, Meta(ge=1, le=32)]  # Each is a model call, and all are made at once.
_Seconds = Annotated[float, Meta(gt=0, le=30 * _DAY_SECONDS)]

# The headings in `--help` and the manual. Each holds from the setting that it is keyed by.
SECTION_BY_FIRST_SETTING = {
    "test_args": "The tests",
    "sandbox": "The sandbox",
    "build_env": "Building an environment",
    "allow_edit": "The guard",
    "proposer": "The search",
    "model": "The model",
    "dry_run": "The run",
}


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    test_args: Annotated[
        tuple[str, ...],
        _about("ARGS", "The arguments for pytest, which follow `--`.", repo=True, repeat=True),
    ] = ()
    target: Annotated[
        tuple[str, ...],
        _about("TEST", "A failure to fix; other old failures may stay.", repo=True, repeat=True),
    ] = ()
    require_all: Annotated[
        bool, _about("", "Set no old failure aside: a patch must fix all that are not flaky.")
    ] = False
    test_timeout: Annotated[_Seconds, _about("SECONDS", "The limit for one test.", repo=True)] = 30
    test_cmd: Annotated[
        str | None, _about("CMD", "Runs the tests, in place of pytest.", repo=True)
    ] = None
    junit_xml: Annotated[
        str | None,
        _about("FILE", "The report that --test-cmd writes; or a folder or glob.", repo=True),
    ] = None
    check: Annotated[
        tuple[str, ...],
        _about("CMD", "A linter, type checker or the like that must pass.", repo=True, repeat=True),
    ] = ()
    format_cmd: Annotated[
        str | None, _about("CMD", "Formats the changed files, which it is given.", repo=True)
    ] = None
    build_cmd: Annotated[
        str | None, _about("CMD", "Compiles native code before the tests.", repo=True)
    ] = None
    reset_cmd: Annotated[
        str | None, _about("CMD", "Cleans up a service after a candidate was killed.", repo=True)
    ] = None

    sandbox: Annotated[
        tuple[SandboxName, ...],
        Meta(min_length=1),
        _about("LIST", "The first usable of docker, bubblewrap and process."),
    ] = ("docker", "bubblewrap")
    python: Annotated[
        str | None,
        _about("PATH", "The tests' interpreter. Default: .venv, the active one, or one built."),
    ] = None
    image: Annotated[str | None, _about("NAME", "A Docker image to run the tests in.")] = None
    jobs: Annotated[
        Annotated[int, Meta(ge=1, le=256)] | None,
        _about("N", "Parallel sandboxes. Default: one for each core, up to 8."),
    ] = None
    sandbox_memory: Annotated[int, Meta(ge=128), _about("MB", "Memory for each sandbox.")] = 4096
    sandbox_disk: Annotated[int, Meta(ge=16), _about("MB", "What tests may write.")] = 1024

    network: Annotated[
        str | None, _about("host|NAME", "Let the tests reach this machine's or a Docker network.")
    ] = None
    env: Annotated[
        tuple[str, ...],
        _about("NAME", "Pass this variable to the tests; its value is masked.", repeat=True),
    ] = ()
    mount: Annotated[
        tuple[str, ...],
        _about("PATH", "Show the tests a toolchain or dependency folder, read-only.", repeat=True),
    ] = ()

    build_env: Annotated[bool, _about("", "Build an environment even if one is at hand.")] = False
    extra: Annotated[
        tuple[str, ...],
        _about(
            "NAME", "An extra or group to install. Default: test, else dev.", repo=True, repeat=True
        ),
    ] = ()
    apt: Annotated[
        tuple[str, ...], _about("PKG", "A system package for a built image.", repeat=True)
    ] = ()
    setup_cmd: Annotated[
        tuple[str, ...],
        _about("CMD", "A last step of building the environment, with a network.", repeat=True),
    ] = ()
    base_image: Annotated[
        str | None, _about("NAME", "The image to build on. Default: python:X-slim.")
    ] = None

    allow_edit: Annotated[
        tuple[str, ...], _about("GLOB", "Let patches change these paths.", repeat=True)
    ] = ()
    protect: Annotated[
        tuple[str, ...], _about("GLOB", "Refuse changes to these paths.", repo=True, repeat=True)
    ] = ()

    proposer: Annotated[
        tuple[ProposerName, ...],
        _about("LIST", "Any of history, templates and model. Default: all that are available."),
    ] = ()
    strategy: Annotated[
        StrategyName, _about("NAME", f"One of {', '.join(get_args(StrategyName))}.", repo=True)
    ] = "best-first"
    beam_width: Annotated[_Count, _about("N", "Patches that beam keeps at a depth.", repo=True)] = 2
    branching: Annotated[
        _Siblings | None,
        _about(
            "N",
            "The model's patches for one node. Default: 3 for beam, breadth-first and "
            "depth-first, else 1.",
            repo=True,
        ),
    ] = None
    votes: Annotated[_Siblings, _about("K", "Drafts that vote compares.", repo=True)] = 5
    min_delta: Annotated[
        float,
        Meta(ge=0, le=100),
        _about("POINTS", "The least gain, out of 100, that keeps self-refine going.", repo=True),
    ] = 5
    since: Annotated[
        str | None,
        _about("REF", "The last good commit. Default: found by running the failing tests."),
    ] = None
    seed: Annotated[int, _about("N", "Makes random choices repeatable.", repo=True)] = 0
    max_seconds: Annotated[
        _Seconds, _about("SECONDS", "Search time, from the end of the baseline.", repo=True)
    ] = 300
    max_candidates: Annotated[_Count, _about("N", "Patches to test.", repo=True)] = 100_000
    max_depth: Annotated[
        int, Meta(ge=1, le=100), _about("N", "Revisions of a patch.", repo=True)
    ] = 6

    model: Annotated[
        tuple[str, ...],
        Meta(min_length=1),
        _about("ID", "The model, or several to move up through when the search stalls."),
    ] = ("claude-opus-5-6",)
    effort: Annotated[
        Effort | None,
        _about(
            "LEVEL",
            f"How hard the model thinks: {', '.join(get_args(Effort))}. Default: the model's own.",
        ),
    ] = None
    issue: Annotated[str | None, _about("TEXT|FILE", "A bug report for the model.")] = None
    instructions: Annotated[
        str | None,
        _about(
            "TEXT|FILE", "Repair instructions in place of the built-in ones; see `repairer tune`."
        ),
    ] = None
    reproduce: Annotated[
        bool, _about("", "If no test fails, have the model write one from --issue.")
    ] = False
    critics: Annotated[
        bool, _about("", "Have model critics check passing patches for root cause and overfitting.")
    ] = False
    memory: Annotated[
        bool, _about("", "Keep the model's lessons for later runs in this folder.")
    ] = False
    max_cost: Annotated[
        float, Meta(ge=0, le=10**6), _about("USD", "Never spend more than this.", repo=True)
    ] = 2.0
    price: Annotated[
        tuple[str, ...],
        _about("MODEL=IN,OUT[,CACHED]", "Dollars for a million tokens.", repeat=True),
    ] = ()
    max_tokens: Annotated[_Count, _about("N", "The cap for a model without a price.")] = 500_000

    dry_run: Annotated[
        bool, _about("", "Show the plan and the first prompt, and spend nothing.")
    ] = False
    runs_dir: Annotated[
        str | None, _about("DIR", "Where runs are kept. Default: your state folder.")
    ] = None


# What the settings' annotations say, in a form that loaders and the command line can use.


@dataclass(frozen=True)
class SettingInfo:
    name: str
    section: str
    metavar: str
    help: str
    default: object
    repeat: bool  # The flag repeats, and commas in a value are not separators.
    repo: bool  # A repository's own files may set it.
    annotation: Any
    shape: inspect.Type  # The annotation without its metadata and its `| None`.

    @property
    def key(self) -> str:
        return self.name.replace("_", "-")

    @property
    def flag(self) -> str:
        return f"--{self.key}"

    @property
    def variable(self) -> str:
        return f"REPAIRER_{self.name.upper()}"

    @property
    def switch(self) -> bool:
        return isinstance(self.shape, inspect.BoolType)

    @property
    def many(self) -> bool:
        return isinstance(self.shape, inspect.VarTupleType)


@cache
def describe_settings() -> tuple[SettingInfo, ...]:
    settings, section = [], ""
    for field in structs.fields(Settings):
        section = SECTION_BY_FIRST_SETTING.get(field.name, section)
        settings.append(_describe(field, section))
    return tuple(settings)


def _describe(field: structs.FieldInfo, section: str) -> SettingInfo:
    about = inspect.type_info(field.type)
    assert isinstance(about, inspect.Metadata) and about.extra and about.extra_json_schema
    shape = about.type
    if isinstance(shape, inspect.UnionType):
        shape = next(option for option in shape.types if not isinstance(option, inspect.NoneType))
    return SettingInfo(
        name=field.name,
        section=section,
        metavar=about.extra["metavar"],
        help=about.extra_json_schema["description"],
        default=field.default,
        repeat=about.extra["repeat"],
        repo=about.extra["repo"],
        annotation=field.type,
        shape=shape,
    )
