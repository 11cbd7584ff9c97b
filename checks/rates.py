"""Whether a test fails more often than it did."""

from math import comb


def chance_of_rise(failed_before: int, tries_before: int, failed: int, tries: int) -> float:
    """Fisher's exact test: how likely so many of all the failures are to come later, by luck."""
    total = failed_before + failed
    ways = sum(comb(tries, n) * comb(tries_before, total - n) for n in range(failed, total + 1))
    return ways / comb(tries_before + tries, total)
