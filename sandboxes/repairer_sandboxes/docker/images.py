"""The image that a container starts from."""

import hashlib
import io
import tarfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from repairer_sandboxes.accounts import SYSTEM_PATH, etc_files, unprivileged_ids
from repairer_sandboxes.docker.daemon import EMPTY_IMAGE, LABEL, explain, unstarted_container

if TYPE_CHECKING:
    from docker import DockerClient

_SAMPLE_BYTES = 1 << 16  # An archive of a few empty directories is smaller.


class UnknownImage(Exception):
    """It is neither here nor to be pulled."""


def require_image(client: "DockerClient", name: str) -> str:
    """Its id."""
    import docker

    try:
        try:
            return str(client.images.get(name).id)
        except docker.errors.NotFound:
            return str(client.images.pull(name).id)
    except docker.errors.DockerException as error:
        raise UnknownImage(explain(error)) from error


def image_has_files(client: "DockerClient", image: str, project: Path, directory: Path) -> bool:
    """Returns whether the image has anything in a directory, apart from the path to the project."""
    import docker

    sample = b""
    with unstarted_container(client, image) as container:
        try:
            chunks, _ = client.api.get_archive(container, str(directory), chunk_size=_SAMPLE_BYTES)
        except docker.errors.NotFound:
            return False
        with closing(chunks):
            for chunk in chunks:
                sample += chunk
                if len(sample) >= _SAMPLE_BYTES:
                    return True
    with tarfile.open(fileobj=io.BytesIO(sample)) as archive:
        return not all(
            entry.isdir() and project.is_relative_to(directory.parent / entry.name)
            for entry in archive
        )


def empty_image(client: "DockerClient", links: Mapping[Path, Path], home: str = "/tmp") -> str:
    """An image of only a few links and accounts, for the host's files to be mounted into."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, text in etc_files(*unprivileged_ids(), home).items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
        for link, target in sorted(links.items()):
            entry = tarfile.TarInfo(str(link).lstrip("/"))
            entry.type, entry.linkname = tarfile.SYMTYPE, str(target)
            tar.addfile(entry)
    tag = hashlib.sha256(archive.getvalue()).hexdigest()[:12]
    if not client.api.images(f"{EMPTY_IMAGE}:{tag}"):
        changes = [f"LABEL {LABEL}=image", f"ENV PATH={SYSTEM_PATH}"]
        client.api.import_image_from_data(archive.getvalue(), EMPTY_IMAGE, tag, changes)
    return f"{EMPTY_IMAGE}:{tag}"
