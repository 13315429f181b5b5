import hypothesis
import jax

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")

# The suite's time is nearly all compilation. The examples, run as programs, get the optimiser.
jax.config.update("jax_disable_most_optimizations", True)
