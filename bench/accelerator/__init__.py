"""One command that says whether plrjax is right and fast on the device that JAX finds."""
