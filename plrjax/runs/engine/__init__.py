"""Builds, compiles, drives and records a run."""
