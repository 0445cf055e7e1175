"""The agent's side: act on published policies, and report transitions."""

from fyke.agent.actor import Choice
from fyke.agent.agents import Agent, AsyncAgent
from fyke.agent.records import PolicyError

__all__ = ["Agent", "AsyncAgent", "Choice", "PolicyError"]
