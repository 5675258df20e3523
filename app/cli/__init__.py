"""The `pixrinse` command line."""
