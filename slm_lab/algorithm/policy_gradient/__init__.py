"""Algorithms that climb the policy gradient on fresh rollouts. Those with a critic build on actor_critic.py."""
