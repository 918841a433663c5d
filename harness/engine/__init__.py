"""The engine takes cells and gives results. Every command uses these names, and no others.

- `session.Session` holds the cache, the servers and the scratch space of one command.
- `prepare.prepare` sets pins up and lists their cases.
- `execute.run_cells` gives many cells their results, as a `policy.Policy` asks.
- `single` makes one attempt at a time, for a search, or in the foreground.
- `hosts.dispatch.on_hosts` makes `run_cells` use other machines.
"""
