"""What a project expects: known failures, waivers and snapshots, and `accept`."""
