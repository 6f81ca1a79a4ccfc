"""The subcommands of `octavo` that do something other than build one config."""
