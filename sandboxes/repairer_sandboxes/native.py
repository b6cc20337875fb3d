"""Source that has to be built before it runs."""

# Changing one of these rebuilds it under any build tool.
_UNITS = (
    *(".c", ".cc", ".cpp", ".cxx", ".m", ".cu", ".pyx", ".rs", ".go", ".zig"),
    *(".f", ".f90", ".f95"),
)
# Only a build that tracks what includes what will notice these.
_INCLUDED = (".h", ".hh", ".hpp", ".hxx", ".inl", ".cuh", ".pxd", ".pxi", ".pyf", ".proto")
_OTHERS = (".java", ".py", ".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".rb")


def is_native(path: str) -> bool:
    return path.lower().endswith(_UNITS + _INCLUDED)


def is_tracked_by_builds(path: str) -> bool:
    """Whether an incremental build can be trusted to see a change in this file."""
    return path.lower().endswith(_UNITS + _OTHERS)
