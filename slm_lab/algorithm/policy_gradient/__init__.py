"""On-policy algorithms that follow the policy gradient. Those with a critic build on actor_critic.py."""
