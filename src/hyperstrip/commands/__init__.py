"""The subcommands of `hyperstrip`, one module each."""
