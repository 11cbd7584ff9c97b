"""Gathers what the planner needs to know, and turns its choices into plans."""
