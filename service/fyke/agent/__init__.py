"""The agent's side: follow a policy, act locally, report transitions."""
