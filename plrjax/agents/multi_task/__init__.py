"""Networks that share some weights between tasks and not others, and PPO for them."""
