"""Each peer library, set up to do the same work as plrjax."""
