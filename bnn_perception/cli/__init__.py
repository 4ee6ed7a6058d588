"""The `bnn` command: one thin file for each subcommand. Each imports its heavy parts only when it runs."""
