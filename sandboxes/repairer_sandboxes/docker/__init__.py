"""Tests in hardened containers."""
