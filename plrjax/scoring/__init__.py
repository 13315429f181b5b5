"""From what an agent did to how much each episode could teach it."""
