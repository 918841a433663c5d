"""The engine takes cells and gives results. Every command goes through it.

- `session.start_session` opens the cache, the servers and the log of attempts for one command.
- `prepare.prepare` sets pins up and lists their cases.
- `execute` makes attempts: for many cells as a `ledger.Policy` asks, or one at a time for a search.
- `hosts.dispatch.on_hosts` gives a session whose cells run on other machines.
"""
