"""Find the release or commit at which a cell changes.

`investigation` decides which lines of releases or commits to search, `search` narrows one line,
and `attempts` runs the attempts. `evidence`, `probes` and `relevance` are the pure rules.
"""
