"""The findings of one history, and whether a change that is seen again is one of them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from nightbench.checks.history import levels
from nightbench.checks.incidents.states import Event, ended
from nightbench.records.findings import Finding, Investigation, Origin, Series, State
from nightbench.records.history import History
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric


class KnownFindings:
    def __init__(self, history: History, silenced: Collection[str]) -> None:
        """`silenced` has the ids of the findings whose incidents are muted or accepted."""
        self.history, self.silenced = history, silenced
        self._by_series: dict[tuple[Series, Metric], dict[str, Finding]] = defaultdict(dict)

    @property
    def all(self) -> list[Finding]:
        return [finding for ours in self._by_series.values() for finding in ours.values()]

    def of(self, finding: Finding) -> Collection[Finding]:
        """Those of its series and metric."""
        return self._by_series[finding.key].values()

    def changes_of(self, finding: Finding) -> list[Finding]:
        """The changes of its series and metric that stand."""
        ours = self.of(finding)
        return [f for f in ours if not (f.kind.is_failure or f.state == State.DISMISSED)]

    def keep(self, findings: Sequence[Finding]) -> None:
        for finding in findings:
            self._by_series[finding.key][finding.id] = finding

    def absorbs(self, new: Finding) -> bool:
        """Whether an earlier finding is the same change. That one then learns from this."""
        ours = [
            f for f in self.changes_of(new) if (f.kind == Kind.FASTER) == (new.kind == Kind.FASTER)
        ]
        for old in ours:
            is_near = (
                new.detected and not old.detected and old.first_bad.run_id in new.change.nearby
            )
            is_on_top = replace(old.change, after=new.change.before).size >= levels.MODERATE
            if old.first_bad == new.first_bad or (is_near and old.is_watched and not is_on_top):
                if old.is_watched and (new.detected or old.origin == Origin.COUNT):
                    known = {k: getattr(old, k) for k in ("id", "state", "worker", "investigation")}
                    self.keep([replace(new, **known)])
                return True
        return self.extends_a_drift(new, ours) or self._replaces_dropped(new, ours)

    def extends_a_drift(self, new: Finding, ours: Sequence[Finding]) -> bool:
        start = self.history.column(new.last_good)
        earlier = [
            f
            for f in ours
            if not (f.is_over or f.is_traced or f.kind == Kind.FASTER)
            and (
                f.origin == Origin.DRIFT or self.history.column(f.detected or f.first_bad) >= start
            )
        ]
        if new.origin != Origin.DRIFT or new.kind == Kind.FASTER or not earlier:
            return False
        old = max(earlier, key=lambda f: (f.id not in self.silenced, f.is_reported, -f.runs))
        longer = replace(old.change, after=new.change.after, interval=None)
        growth = longer.size - old.change.size
        if old.id in self.silenced:  # it is new again once it has doubled, or grown by 5%
            return growth < min(old.change.size, levels.MODERATE)
        if growth > 0:
            old = replace(
                old,
                origin=Origin.DRIFT,
                change=longer,
                detected=new.detected or self.history.point(-1),
            )
            self.keep([levels.charted(self.history, old)])
        return True

    def _replaces_dropped(self, new: Finding, ours: Sequence[Finding]) -> bool:
        """Whether it is the same change again, after a rebase has given its commit another SHA.

        If it is not, it stands for all that happened since the last run that the branch still has.
        """
        history = self.history
        dropped = [
            f for f in ours if f.is_reported and not f.is_over and history.column(f.first_bad) < 0
        ]
        gap = abs(new.change.size - sum(each.change.size for each in dropped))
        is_same = bool(dropped) and gap < min(abs(new.change.size), levels.LARGE) / 2
        for old in dropped:
            change = old.change.sized(old.change.size, new.change.before)
            moved = replace(old, last_good=new.last_good, first_bad=new.first_bad, change=change)
            # The commit in its place is to be found, unless others would now share its runs.
            if old.culprit and len(dropped) == 1:
                fresh = Investigation(spans=((new.last_good or new.first_bad, new.first_bad),))
                moved = replace(moved, state=State.UNEXPLAINED, investigation=fresh)
            self.keep([moved if is_same else ended(old, Event.UNTRACKED, new.first_bad)])
        return is_same
