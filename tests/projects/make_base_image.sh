#!/bin/sh
# Makes the image that stands in for python:X-slim in the tests, with no image registry.
set -eu
image=repairer-test-base
docker image inspect "$image" >/dev/null 2>&1 && exit
command -v mmdebstrap >/dev/null || { echo "mmdebstrap is not installed" >&2; exit 1; }
mmdebstrap --quiet --variant=apt --include=python3,python3-pip,ca-certificates bookworm - |
  docker import --change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' - "$image"
