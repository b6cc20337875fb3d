"""Telling from its name that a file may hold a credential."""

import fnmatch
import re

_PATTERNS = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd"),
    *(".git-credentials", "credentials", "credentials.json", "service-account*.json"),
    *("secrets.json", "secrets.toml", "secrets.y*ml", ".secrets*", "*.tfstate", "*.tfvars"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.kdbx"),
)
_NAME = re.compile("|".join(map(fnmatch.translate, _PATTERNS)), re.IGNORECASE)
_DIRECTORIES = frozenset({".aws", ".gnupg", ".kube", ".ssh"})


def looks_secret(path: str) -> bool:
    *directories, name = path.split("/")
    return bool(_NAME.match(name)) or not _DIRECTORIES.isdisjoint(directories)
