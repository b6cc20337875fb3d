import pytest

from repairer.llm import secret_values
from repairer.llm.anthropic import AnthropicModel
from repairer.llm.protocol import ModelRequest, text_block


def test_only_the_shared_block_is_marked_for_caching_on_the_first_turn():
    message = {"role": "user", "content": [text_block("task"), text_block("question")]}
    request = ModelRequest("any", "system", [message], max_tokens=10, prompt_tokens=10)
    parameters = AnthropicModel().encode(request)
    blocks = parameters["messages"][0]["content"]
    assert ["cache_control" in block for block in blocks] == [True, False]
    assert "cache_control" not in parameters
    assert "cache_control" not in message["content"][0]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("API_KEY", True),
        ("AUTH_TOKEN", True),
        ("PROFILE", True),
        ("FEDERATION_RULE_ID ORGANIZATION_ID IDENTITY_TOKEN_FILE", True),
        ("FEDERATION_RULE_ID ORGANIZATION_ID", False),
        ("BASE_URL CONFIG_DIR", False),
    ],
)
def test_only_a_chosen_credential_counts(names, expected):
    def has_credentials(environ):
        return AnthropicModel.missing_variable(environ) is None

    assert has_credentials({f"ANTHROPIC_{name}": "x" for name in names.split()}) == expected
    assert not has_credentials({f"ANTHROPIC_{name}": " " for name in names.split()})


def test_secrets_are_found_wherever_the_sdk_takes_them():
    secrets = secret_values(
        {
            "ANTHROPIC_API_KEY": "none",
            "ANTHROPIC_AUTH_TOKEN": "token-12345",
            "ANTHROPIC_BASE_URL": "https://me:pass%40word1@gateway.example/v1",
            "ANTHROPIC_CUSTOM_HEADERS": "X-Team: qa\nX-Auth: Bearer header-12345",
        }
    )
    assert {"token-12345", "pass%40word1", "pass@word1", "header-12345"} <= set(secrets)
    assert not {"none", "qa", "me"} & set(secrets)
