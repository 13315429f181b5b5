"""Gaussian mixtures, fitted by EM inside jit."""
