"""Rewind in the PPOs of rejax and Brax, each against the same trainer without plrjax."""
