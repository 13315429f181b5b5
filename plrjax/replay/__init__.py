"""Experience replay: one ring storage, five ways to draw from it, and what a learner adds."""
