import pytest

from checkfu_mount.sandbox import credentials

SECRET = """GH_TOKEN GITLAB_TOKEN CI_JOB_TOKEN AWS_ACCESS_KEY_ID AWS_SESSION_TOKEN AZURE_CLIENT_SECRET
    NPM_TOKEN NODE_AUTH_TOKEN npm_config__authToken TWINE_PASSWORD CARGO_REGISTRIES_MINE_TOKEN HF_TOKEN
    UV_PUBLISH_TOKEN DOCKER_AUTH_CONFIG ACTIONS_ID_TOKEN_REQUEST_TOKEN GIT_ASKPASS SSH_AUTH_SOCK GIT_DIR"""
NEEDED = """ANTHROPIC_API_KEY OPENAI_API_KEY GOOGLE_API_KEY CLAUDE_CODE_OAUTH_TOKEN AWS_REGION AWS_PROFILE
    GIT_AUTHOR_NAME CI_COMMIT_AUTHOR GITHUB_ACTIONS CI CARGO_HOME NODE_OPTIONS TOKENIZERS_PARALLELISM PATH"""


def test_the_variables_of_credential_stores_go_and_an_agents_own_stay():
    given = dict.fromkeys(SECRET.split(), "/secret") | dict.fromkeys(NEEDED.split(), "kept")
    assert credentials.environment(given, lambda path: False) == dict.fromkeys(NEEDED.split(), "kept")


def test_a_setting_in_a_variable_loses_only_its_secret():
    given = {"PIP_INDEX_URL": "https://me:pw@pip.test/a@b", "GIT_CONFIG_VALUE_0": "Authorization: basic pw"}
    kept = {"PIP_INDEX_URL": "https://pip.test/a@b", "GIT_CONFIG_VALUE_0": "Authorization:"}
    assert credentials.environment(given, lambda path: False) == kept


@pytest.mark.parametrize(
    ("name", "kept", "secret"),
    [
        (".npmrc", "@a:registry=https://npm.test/\r\n", "//npm.test/:_password=pw\r\n_auth = pw"),
        (".yarnrc.yml", "npmRegistryServer: https://npm.test\n", '  npmAuthToken: "pw"\n'),
        (
            ".gitconfig",
            '[alias]\n\ttokens = grep x\n[credential "https://token.test"]\n',
            "\textraHeader = pw\n",
        ),
        (
            ".cargo/config.toml",
            '[registries.token-lab]\nindex = "sparse+https://c.test/"\n',
            'token = "pw"\n',
        ),
        (".m2/settings.xml", "<username>me</username>", "<password>pw</password>"),
        (".bundle/config", 'BUNDLE_BUILD__PG: "--with-pg"\n', 'BUNDLE_GEMS__TEST: "me:pw"\n'),
        (".gradle/gradle.properties", "org.gradle.daemon=true\n", "mavenPassword=pw\n"),
    ],
)
def test_a_settings_file_loses_only_its_secrets(tmp_path, name, kept, secret):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(kept.encode())
    assert str(path) in credentials.settings(str(tmp_path), {})
    assert credentials.without_secrets(str(path)) is None
    path.write_bytes((kept + secret).encode())
    assert credentials.without_secrets(str(path)) == kept.encode()
