"""`bnn evaluate`: a suite becomes jobs, each job leaves a shard, and the shards become a summary and a report."""
