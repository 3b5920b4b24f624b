"""Where the usual tools keep credentials: files, sockets and variables.

A coding agent's own login and API key are not listed, since it could not work without them.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping

_IN_HOME = """
    .ssh .gnupg .git-credentials .git-credential-cache .netrc _netrc .authinfo .authinfo.gpg .password-store
    .Xauthority .pgpass .my.cnf .mylogin.cnf .vault-token .1password .pki
    .aws .azure .boto .s3cfg .gsutil .kube .oci .aliyun .bluemix .mc .fly .databrickscfg .wrangler
    .terraform.d/credentials.tfrc.json .terraformrc .pulumi/credentials.json
    .docker .dockercfg .colima .lima .rd/docker.sock
    .pypirc .cargo/credentials .cargo/credentials.toml .gem/credentials .composer/auth.json
    .m2/settings-security.xml .ivy2/.credentials .sbt/.credentials .hex/hex.config .huggingface/token
""".split()  # noqa: SIM905
_IN_BASE_FOLDERS = {
    ("XDG_CONFIG_HOME", ".config"): """
        git/credentials gh hub glab-cli tea gcloud doctl hcloud scw rclone op sops/age .wrangler netlify
        containers/auth.json helm/registry helm/repositories.yaml pypoetry/auth.toml composer/auth.json
        gem/credentials
    """,
    ("XDG_DATA_HOME", ".local/share"): """
        keyrings kwalletd python_keyring uv/credentials gem/credentials com.vercel.cli
        containers/podman/machine
    """,
    ("XDG_CACHE_HOME", ".cache"): "git/credential huggingface/token huggingface/stored_tokens",
    ("CARGO_HOME", ".cargo"): "credentials credentials.toml",
    ("HF_HOME", ".cache/huggingface"): "token stored_tokens",
}
# Through a container engine or a service manager, a command could start another outside the sandbox.
_ON_HOST = """
    /run/docker.sock /run/docker /run/containerd /run/podman /run/crio /run/buildkit /run/k3s /run/libvirt
    /run/lxd.socket /run/incus /var/lib/lxd/unix.socket /var/snap/lxd/common/lxd/unix.socket
    /var/lib/incus/unix.socket /run/snapd.socket /run/dbus /run/systemd/private /run/screen /run/user
    /run/secrets /run/credentials /run/containers /run/host-services /etc/rancher/k3s/k3s.yaml
""".split()  # noqa: SIM905
# Tools need the settings in these files, so the command gets them less their secrets.
_SETTINGS_IN_HOME = """
    .gitconfig .npmrc .yarnrc .yarnrc.yml .bunfig.toml .pip/pip.conf .condarc .cargo/config.toml .cargo/config
    .bundle/config .gemrc .m2/settings.xml .gradle/gradle.properties .nuget/NuGet/NuGet.Config
""".split()  # noqa: SIM905
_SETTINGS_IN_CONFIG = ("git/config", "pip/pip.conf", "uv/uv.toml", "pnpm/rc", "pnpm/auth.ini", "go/env")
_SETTINGS_VARIABLES = (
    *("GIT_CONFIG_GLOBAL", "PIP_CONFIG_FILE", "UV_CONFIG_FILE"),
    *("NPM_CONFIG_USERCONFIG", "npm_config_userconfig"),
)
# Each names a store or a socket, or several with colons between them.
_PATH_VARIABLES = """
    SSH_AUTH_SOCK GNUPGHOME GPG_AGENT_INFO NETRC PASSWORD_STORE_DIR XAUTHORITY KRB5CCNAME PGPASSFILE
    GH_CONFIG_DIR GLAB_CONFIG_DIR VSCODE_GIT_IPC_HANDLE VSCODE_IPC_HOOK_CLI DBUS_SESSION_BUS_ADDRESS TMUX
    AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE AWS_WEB_IDENTITY_TOKEN_FILE AZURE_CONFIG_DIR
    AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE AZURE_FEDERATED_TOKEN_FILE GOOGLE_APPLICATION_CREDENTIALS
    CLOUDSDK_CONFIG CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE KUBECONFIG HF_TOKEN_PATH SOPS_AGE_KEY_FILE
    DOCKER_HOST DOCKER_CONFIG DOCKER_CERT_PATH CONTAINER_HOST CONTAINER_SSHKEY CONTAINERD_ADDRESS
    BUILDKIT_HOST REGISTRY_AUTH_FILE
""".split()  # noqa: SIM905
_OWN_SECRETS = ("CHECKFU_API_KEY", "CHECKFU_GIT_TOKEN", "GITHUB_TOKEN")
_TOOLS = (
    "CHECKFU|GH|GITHUB|GITLAB|GL|GLAB|GITEA|FORGEJO|BITBUCKET|CI|ACTIONS|SYSTEM|AWS|AZURE|ARM|GOOGLE_OAUTH|"
    "CLOUDSDK|DIGITALOCEAN|HCLOUD|CLOUDFLARE|CF|FLY|HEROKU|VERCEL|NETLIFY|VAULT|OP|TF|TFE|PULUMI|DOCKER|"
    "DOCKERHUB|REGISTRY|NPM|NODE|YARN|PYPI|TWINE|UV|POETRY|FLIT|HATCH|CARGO|GEM|NUGET|COMPOSER|HF|HUGGING"
)
_SECRET_WORDS = "TOKEN|SECRET|PASSWORD|_AUTH(?!OR)|CREDENTIALS|ACCESS_KEY|API_KEY|JWT|_PAT$|_SESSION_"
_SECRET_VARIABLE = re.compile(
    rf"({_TOOLS})(?=_).*({_SECRET_WORDS}).*|GOOGLE_CREDENTIALS|SOPS_AGE_KEY|PGPASSWORD|CI_REPOSITORY_URL"
    r"|SSH_AGENT_PID|(SSH|GIT|SUDO)_ASKPASS|VSCODE_GIT_ASKPASS_.*|DOCKER_CONTEXT|DOCKER_TLS_VERIFY"
    # Git's own variables would point the command at another repository.
    r"|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)",
    re.IGNORECASE,
)
_SETTING_VARIABLE = re.compile(r"(PIP|UV|NPM|YARN|CARGO|CONDA|GIT_CONFIG)_.*|GOPROXY", re.IGNORECASE)
_URL_USER = re.compile(rb"(https?://)[^/\s\"']*@", re.IGNORECASE)
_AUTHORIZATION = re.compile(rb"(authorization:).*", re.IGNORECASE)
_SECRET_SETTING = re.compile(
    # A line whose key ends in such a word, in the INI, TOML, YAML and properties formats.
    rb"^[ \t]*[^\s=<\[]*(token|password|secret|_auth|authident|api_?key|extraheader)[\"']?[ \t]*[=: ].*\n?"
    # Bundler's `user:password` for a host, then Maven's and NuGet's XML.
    rb"|^BUNDLE_(?!BUILD__|MIRROR__|LOCAL__|GEM__)\w+__\w+:.*\n?"
    rb"|<(password|passphrase)>[^<]*</\2>|<add key=\"\w*Password\"[^>]*>",
    re.IGNORECASE | re.MULTILINE,
)


def stores(home: str, variables: Mapping[str, str]) -> Iterator[str]:
    """The paths that the command must not read or connect to. Most will not exist."""
    yield from (f"{home}/{name}" for name in _IN_HOME)
    for (variable, default), names in _IN_BASE_FOLDERS.items():
        for base in filter(None, (f"{home}/{default}", variables.get(variable))):
            yield from (f"{base}/{name}" for name in names.split())
    yield from _ON_HOST
    for name in _PATH_VARIABLES:
        yield from _paths_in(variables.get(name, ""))


def settings(home: str, variables: Mapping[str, str]) -> list[str]:
    """The files that may hold a secret among their settings."""
    paths = [f"{home}/{name}" for name in _SETTINGS_IN_HOME]
    paths += (f"{variables.get('XDG_CONFIG_HOME') or home + '/.config'}/{n}" for n in _SETTINGS_IN_CONFIG)
    paths += filter(None, map(variables.get, _SETTINGS_VARIABLES))
    return paths


def without_secrets(path: str) -> bytes | None:
    """The text of a settings file less its secrets, or None if it has none."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with open(path, "rb") as file:
        text = file.read()
    cleaned = _SECRET_SETTING.sub(b"", _URL_USER.sub(rb"\1", text))
    return None if cleaned == text else cleaned


def environment(variables: Mapping[str, str], is_shared: Callable[[str], bool]) -> dict[str, str]:
    """The command's variables. One that names a store stays only if that store is shared."""
    # This program's own secrets go under whatever other name they are also held.
    secrets = {variables.get(name, "").strip() for name in _OWN_SECRETS} - {""}
    kept = {}
    for name, value in variables.items():
        if name in _PATH_VARIABLES:
            if any(map(is_shared, _paths_in(value))):
                kept[name] = value
        elif _SECRET_VARIABLE.fullmatch(name) or value.strip() in secrets:
            continue
        elif _SETTING_VARIABLE.fullmatch(name):
            kept[name] = os.fsdecode(_AUTHORIZATION.sub(rb"\1", _URL_USER.sub(rb"\1", os.fsencode(value))))
        else:
            kept[name] = value
    return kept


def _paths_in(value: str) -> list[str]:
    """The paths in `/a:/b`, `unix:///a`, `unix:path=/a,guid=1` or `FILE:/a`."""
    parts = re.split("[:,;]", re.sub("^unix:(//|path=)", "", value))
    return [part for part in parts if part.startswith("/") and not part.startswith("//")]
