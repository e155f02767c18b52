"""Fuzzing: `plan` generates calls, `campaign` checks them, and `shrink` cuts failures down."""
