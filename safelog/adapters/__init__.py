"""Drop-in replacements for the loggers of other projects: one module a host."""
