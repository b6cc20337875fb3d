"""The interface of release 0.1.0, which programs rely on. It may grow, and nothing may go."""

import click
import pytest

import repairer
from repairer.cli.main import cli


def words(text):
    return set(text.split())


SETTINGS = words("""
    --target --test-timeout --test-cmd --junit-xml --check --format-cmd --build-cmd --reset-cmd
    --sandbox --python --image --jobs --sandbox-memory --sandbox-disk --network --env --mount
    --build-env --extra --apt --setup-cmd --base-image --allow-edit --protect --proposer
    --strategy --beam-width --branching --votes --min-delta --since --seed --max-seconds
    --max-candidates --max-depth --model --effort --issue --instructions --reproduce --critics
    --memory --max-cost --price --max-tokens --dry-run --runs-dir
""")
OPTIONS_BY_COMMAND = {
    "fix": SETTINGS
    | words("""
        --json --apply --push --pr --comment --push-to-head --remote --base --committed --tui
    """),
    "verify": SETTINGS
    | words("""
        --json --apply --push --pr --comment --push-to-head --remote --base --committed
    """),
    "resume": (
        SETTINGS
        - words("""
        --target --test-cmd --junit-xml --check --build-cmd --reproduce --dry-run
    """)
    )
    | words("""
        --json --apply --push --pr --comment --push-to-head --remote --base --tui
    """),
    "apply": words("--to --runs-dir"),
    "publish": words("""
        --json --push --pr --comment --push-to-head --remote --base --to --allow-edit --protect
        --runs-dir
    """),
    "show": words("--json --format --runs-dir"),
    "watch": words("--replay --runs-dir"),
    "runs": words("--json --runs-dir"),
    "lessons": words("--clear --runs-dir"),
    "doctor": SETTINGS,
    "clean": words("--runs --runs-dir"),
    "batch": SETTINGS
    | words("""
        --json --apply --push --pr --comment --push-to-head --remote --base --committed --tui
        --workers --scheduler --max-total-cost --fresh
    """),
    "bench": (
        SETTINGS
        - words("""
        --target --proposer --strategy --beam-width --branching --since --seed --issue
        --reproduce --memory
    """)
    )
    | words("""
        --arms --seeds --only --plot --json --workers --scheduler --max-total-cost --fresh
    """),
    "tune": (SETTINGS - words("--target --proposer --since --seed --issue --reproduce --memory"))
    | words("""
        --out --rounds --seeds --only --json --workers --scheduler --max-total-cost --fresh
    """),
    "audit": words("""
        --json --reference --recheck --runs-dir --test-timeout --sandbox --python --image --jobs
        --max-seconds
    """),
    "export": words("--format --all --runs-dir"),
}
ARGUMENTS_BY_COMMAND = {
    "fix": ["path"],
    "verify": ["patch", "path"],
    "resume": ["run"],
    "apply": ["run"],
    "publish": ["run"],
    "show": ["run"],
    "watch": ["run"],
    "runs": [],
    "lessons": ["path"],
    "doctor": ["path"],
    "clean": [],
    "batch": ["tasks"],
    "bench": ["suite"],
    "tune": ["suite"],
    "audit": ["run"],
    "export": ["runs"],
}
RESULT_KEYS = words("""
    schema run_id stop_reason message patch_file partial_patch_file url branch confidence
    warnings critique record candidates seconds search_seconds tokens cost_usd
""")
STATUS_BY_STOP_REASON = {
    "accepted": 0,
    "already_passing": 0,
    "dry_run": 0,
    "rejected": 1,
    "flaky_only": 1,
    "candidate_budget": 1,
    "cost_budget": 1,
    "time_budget": 1,
    "depth_limit": 1,
    "no_improvement": 1,
    "repeated_states": 1,
    "frontier_empty": 1,
    "parser_failures": 1,
    "critic_stop": 1,
    "test_outdated": 1,
    "no_tests": 2,
    "bad_input": 2,
    "sandbox_unavailable": 3,
    "environment_broken": 3,
    "model_unavailable": 3,
    "publish_failed": 3,
    "internal_error": 3,
    "interrupted": 130,
}


@pytest.mark.parametrize("command", OPTIONS_BY_COMMAND)
def test_each_command_keeps_its_options_and_arguments(command):
    parameters = cli.commands[command].params
    options = {flag for p in parameters if isinstance(p, click.Option) for flag in p.opts}
    assert OPTIONS_BY_COMMAND[command] - options == set()
    arguments = [p.name for p in parameters if isinstance(p, click.Argument)]
    assert arguments == ARGUMENTS_BY_COMMAND[command]


def test_the_result_keeps_its_keys():
    assert RESULT_KEYS - set(repairer.Result.__struct_fields__) == set()


@pytest.mark.parametrize(("reason", "status"), STATUS_BY_STOP_REASON.items())
def test_each_stop_reason_keeps_its_exit_status(reason, status):
    assert repairer.StopReason(reason).exit_status == status


def test_the_library_keeps_its_names():
    assert set(repairer.__all__) >= {"Candidate", "Problem", "Result", "StopReason", "fix"}
