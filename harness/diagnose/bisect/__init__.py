"""Find the release or commit at which a cell changes.

`ends` chooses what to follow, `investigation` chooses the releases or commits to search, and
`search` narrows them down. They only decide what to attempt next: `attempts` makes every attempt.
"""
