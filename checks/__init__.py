"""The policy, free of I/O: it asks for measurements and is given answers.

A finding passes through these, from its first bad value to its email:

1. `judging.night.judge` makes it, as a suspect, from what `history` sees. On each later night
   `history.levels.measured` gives it a `Strength`, which says how far history alone vouches for it.
2. `investigation.planner` asks a `Lab` for the reruns that `investigation.trials` lists, and
   searches for the commit or the package. Each answer is an `Event`.
3. `incidents.conclusion.conclude` turns its strength into events too, so that a large change is
   reported although no rerun settled it. It joins an incident once its state calls for that.
4. `tasks.notify` emails each incident that is new.

The table in `incidents.states` says what each event does to each state. docs/detection.md has the
rules, and tests/simulation checks them.
"""
