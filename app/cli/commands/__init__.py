"""Each module here has a `cli` with its commands. They import what they need late, so that `--help` is instant."""
