"""One short module a command. Nothing outside this package imports it."""
