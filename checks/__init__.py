"""The policy, free of I/O: it asks for measurements and is given answers.

A finding passes through these, from its first bad value to its email:

1. `judging.night.judge` makes it from what `history` sees, and follows it on later nights.
2. `investigation.planner` asks a `Lab` for reruns, and searches for the commit or the package.
3. `incidents.conclusion.conclude` puts it in an incident, once its state calls for that.

Each changes its state only through the table in `incidents.states`. docs/detection.md has the
rules, and tests/simulation checks them.
"""
