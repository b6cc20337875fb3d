"""Recognises source that has to be built before it runs, and the files built from it."""

from collections.abc import Iterable

# Changing one of these rebuilds it under any build tool.
_COMPILATION_UNITS = (
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".m",
    ".cu",
    ".pyx",
    ".rs",
    ".go",
    ".zig",
    ".f",
    ".f90",
    ".f95",
)
# Only a build that tracks what includes what will notice these.
_INCLUDED = (".h", ".hh", ".hpp", ".hxx", ".inl", ".cuh", ".pxd", ".pxi", ".pyf", ".proto")
_OTHER_SOURCES = (".java", ".py", ".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".rb")
_OBJECTS = (".o", ".obj", ".lo", ".so", ".class")

NATIVE_SUFFIXES = _COMPILATION_UNITS + _INCLUDED


def is_native(path: str) -> bool:
    return path.lower().endswith(NATIVE_SUFFIXES)


def is_extension_module(path: str) -> bool:
    return path.endswith(".abi3.so") or (path.endswith(".so") and ".cpython-" in path)


def is_tracked_by_builds(path: str) -> bool:
    """Return whether an incremental build can be trusted to see a change in this file."""
    return path.lower().endswith(_COMPILATION_UNITS + _OTHER_SOURCES)


def objects_of(sources: Iterable[str], files: Iterable[str]) -> list[str]:
    """Return the files that were compiled from `sources`, judging by their names."""
    stems = {
        _stem(path) for path in sources if path.lower().endswith((*_COMPILATION_UNITS, ".java"))
    }
    if not stems:
        return []
    return [path for path in files if path.endswith(_OBJECTS) and _stem(path) in stems]


def _stem(path: str) -> str:
    return path.rpartition("/")[2].partition(".")[0]
