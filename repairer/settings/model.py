"""Every setting, with its type, default and help text."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, inspect, structs

ProposerName = Literal["history", "templates", "model", "agent"]
AgentName = Literal["claude", "codex", "gemini"]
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
ProviderName = Literal["anthropic", "bedrock", "vertex", "foundry", "openai"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]

_DAY_SECONDS = 86_400


def _about(metavar: str, description: str, *, repo: bool = False, repeat: bool = False) -> Meta:
    """Return a setting's metadata. `repo` and `repeat` are as in `SettingInfo`."""
    return Meta(description=description, extra={"metavar": metavar, "repo": repo, "repeat": repeat})


_Count = Annotated[int, Meta(ge=1, le=10**9)]
_Siblings = Annotated[int, Meta(ge=1, le=32)]  # Each is a model call, and all are made at once.
_Seconds = Annotated[float, Meta(gt=0, le=30 * _DAY_SECONDS)]

# The headings in `--help` and the manual. Each covers the settings up to the next one.
_SECTION_BY_FIRST_SETTING = {
    "test_args": "The tests",
    "sandbox": "The sandbox",
    "build_env": "Building an environment",
    "allow_edit": "The guard",
    "proposer": "The search",
    "model": "The model",
    "dry_run": "The run",
}


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options that a run's record stores.

    Each field becomes a flag and a REPAIRER_* variable. Add it to `api.FixOptions` too.
    """

    test_args: Annotated[
        tuple[str, ...],
        _about("ARGS", "The arguments for pytest, which follow `--`.", repo=True, repeat=True),
    ] = ()
    target: Annotated[
        tuple[str, ...],
        _about(
            "TEST",
            "A failing test to fix; other tests that fail already may keep failing.",
            repo=True,
            repeat=True,
        ),
    ] = ()
    require_all: Annotated[
        bool,
        _about(
            "", "Require a patch to fix every failing test that is not flaky, even old failures."
        ),
    ] = False
    test_timeout: Annotated[
        _Seconds, _about("SECONDS", "The time limit for one test.", repo=True)
    ] = 30
    test_cmd: Annotated[
        str | None, _about("CMD", "The command that runs the tests, instead of pytest.", repo=True)
    ] = None
    junit_xml: Annotated[
        str | None,
        _about(
            "FILE", "The JUnit report that --test-cmd writes: a file, directory or glob.", repo=True
        ),
    ] = None
    check: Annotated[
        tuple[str, ...],
        _about(
            "CMD",
            "A command that must also pass, such as a linter or type checker.",
            repo=True,
            repeat=True,
        ),
    ] = ()
    format_cmd: Annotated[
        str | None,
        _about("CMD", "A formatter, which is given the changed files as arguments.", repo=True),
    ] = None
    build_cmd: Annotated[
        str | None,
        _about("CMD", "A command that compiles native code before the tests.", repo=True),
    ] = None
    reset_cmd: Annotated[
        str | None,
        _about("CMD", "A command that resets a service after a test run was killed.", repo=True),
    ] = None

    sandbox: Annotated[
        tuple[SandboxName, ...],
        Meta(min_length=1),
        _about("LIST", "The sandboxes to try, in order: docker, bubblewrap or process."),
    ] = ("docker", "bubblewrap")
    python: Annotated[
        str | None,
        _about(
            "PATH", "The tests' interpreter. Default: .venv, the active environment, or a new one."
        ),
    ] = None
    image: Annotated[str | None, _about("NAME", "A Docker image to run the tests in.")] = None
    jobs: Annotated[
        Annotated[int, Meta(ge=1, le=256)] | None,
        _about(
            "N",
            "Sandboxes to run in parallel. Final verification has one more. "
            "Default: one per core, up to 8.",
        ),
    ] = None
    sandbox_memory: Annotated[int, Meta(ge=128), _about("MB", "Memory for each sandbox.")] = 4096
    sandbox_disk: Annotated[int, Meta(ge=16), _about("MB", "Disk space for each sandbox.")] = 1024

    network: Annotated[
        str | None,
        _about("host|NAME", "Give the tests this machine's network, or a Docker network."),
    ] = None
    env: Annotated[
        tuple[str, ...],
        _about(
            "NAME", "Pass this environment variable to the tests; its value is masked.", repeat=True
        ),
    ] = ()
    mount: Annotated[
        tuple[str, ...],
        _about(
            "PATH",
            "Mount a toolchain or dependency directory in the sandbox, read-only.",
            repeat=True,
        ),
    ] = ()

    build_env: Annotated[
        bool, _about("", "Build a new environment even if a usable one exists.")
    ] = False
    extra: Annotated[
        tuple[str, ...],
        _about(
            "NAME",
            "An extra or dependency group to install. Default: test, else dev.",
            repo=True,
            repeat=True,
        ),
    ] = ()
    apt: Annotated[
        tuple[str, ...], _about("PKG", "A system package to install in a built image.", repeat=True)
    ] = ()
    setup_cmd: Annotated[
        tuple[str, ...],
        _about(
            "CMD",
            "A command to run after building the environment, with network access.",
            repeat=True,
        ),
    ] = ()
    base_image: Annotated[
        str | None, _about("NAME", "The image to build on. Default: python:X-slim.")
    ] = None

    allow_edit: Annotated[
        tuple[str, ...], _about("GLOB", "Let patches change these protected paths.", repeat=True)
    ] = ()
    protect: Annotated[
        tuple[str, ...],
        _about("GLOB", "Refuse patches that change these paths.", repo=True, repeat=True),
    ] = ()
    update_tests: Annotated[
        bool, _about("", "The change in behaviour is meant, so the tests' expectations may change.")
    ] = False

    proposer: Annotated[
        tuple[ProposerName, ...],
        _about(
            "LIST",
            "Where candidates come from: history, templates, model, agent. Default: all available.",
        ),
    ] = ()
    agent: Annotated[
        AgentName | None,
        _about(
            "NAME",
            "Have your coding agent propose patches, outside the sandbox: "
            f"{', '.join(get_args(AgentName))}.",
        ),
    ] = None
    agent_cmd: Annotated[
        str | None,
        _about("CMD", "Any other agent: a command that reads the task and edits its directory."),
    ] = None
    strategy: Annotated[
        StrategyName,
        _about("NAME", f"The search strategy: {', '.join(get_args(StrategyName))}.", repo=True),
    ] = "best-first"
    beam_width: Annotated[
        _Count, _about("N", "Candidates that the beam strategy keeps at each depth.", repo=True)
    ] = 2
    branching: Annotated[
        _Siblings | None,
        _about(
            "N",
            "Patches to ask the model for at each node. Default: 3 for beam, breadth-first and "
            "depth-first, else 1.",
            repo=True,
        ),
    ] = None
    votes: Annotated[
        _Siblings, _about("K", "Independent patches that the vote strategy compares.", repo=True)
    ] = 5
    min_delta: Annotated[
        float,
        Meta(ge=0, le=100),
        _about(
            "POINTS",
            "Stop self-refine when its score, out of 100, gains less than this.",
            repo=True,
        ),
    ] = 5
    since: Annotated[
        str | None,
        _about("REF", "The last good commit. Default: found by running the failing tests."),
    ] = None
    seed: Annotated[int, _about("N", "The seed for random choices.", repo=True)] = 0
    max_seconds: Annotated[
        _Seconds,
        _about("SECONDS", "The time limit for the search, after the first test run.", repo=True),
    ] = 300
    max_candidates: Annotated[_Count, _about("N", "The most candidates to test.", repo=True)] = (
        100_000
    )
    max_depth: Annotated[
        int, Meta(ge=1, le=100), _about("N", "The most times that a patch is revised.", repo=True)
    ] = 6
    min_probability: Annotated[
        float,
        Meta(ge=0, le=1),
        _about(
            "P",
            "A template's patch that is less likely than this to be right is reported as a clue, "
            "not offered. 0 offers every patch that passes.",
        ),
    ] = 0.4

    model: Annotated[
        Annotated[tuple[str, ...], Meta(min_length=1)] | None,
        _about(
            "ID",
            "The model, or several to try in turn when the search stops improving. "
            "Default: the provider's.",
        ),
    ] = None
    provider: Annotated[
        ProviderName,
        _about("NAME", f"Who serves the model: {', '.join(get_args(ProviderName))}."),
    ] = "anthropic"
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
            "TEXT|FILE",
            "Repair instructions to use instead of the built-in ones; see `repairer tune`.",
        ),
    ] = None
    reproduce: Annotated[
        bool, _about("", "If no test fails, have the model write one from --issue.")
    ] = False
    critics: Annotated[
        bool, _about("", "Have the model review passing patches for root cause and overfitting.")
    ] = False
    memory: Annotated[
        bool, _about("", "Store the model's lessons for later runs on this project.")
    ] = False
    max_cost: Annotated[
        float, Meta(ge=0, le=10**6), _about("USD", "The most to spend on the model.", repo=True)
    ] = 2.0
    price: Annotated[
        tuple[str, ...],
        _about(
            "MODEL=IN,OUT[,CACHED]", "A model's prices, in dollars per million tokens.", repeat=True
        ),
    ] = ()
    max_tokens: Annotated[
        _Count, _about("N", "The token limit for a model whose price is unknown.")
    ] = 500_000

    dry_run: Annotated[
        bool, _about("", "Show the plan and the first prompt, and spend nothing.")
    ] = False
    runs_dir: Annotated[
        str | None, _about("DIR", "Where runs are stored. Default: your state directory.")
    ] = None


@dataclass(frozen=True)
class SettingInfo:
    """One field of `Settings`, as the loaders and the command line need it."""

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
        """Whether the flag takes no value."""
        return isinstance(self.shape, inspect.BoolType)

    @property
    def choices(self) -> tuple[str, ...]:
        """The allowed words, or nothing if the values are not from a fixed list."""
        shape = self.shape.item_type if isinstance(self.shape, inspect.VarTupleType) else self.shape
        return tuple(map(str, shape.values)) if isinstance(shape, inspect.LiteralType) else ()


@cache
def describe_settings() -> tuple[SettingInfo, ...]:
    """Return every setting, in the order of `--help-all`."""
    settings = []
    section = ""
    for field in structs.fields(Settings):
        section = _SECTION_BY_FIRST_SETTING.get(field.name, section)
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
