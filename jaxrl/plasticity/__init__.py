"""Interventions on an agent's networks. They know no algorithm."""
