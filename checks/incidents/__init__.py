"""Who hears of a finding, and when is it over?"""
