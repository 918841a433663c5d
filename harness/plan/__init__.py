"""Which cells there are: suites, flows, selection and shards."""
