"""The files that Paddle saves: ProgramDesc, PIR JSON and weights."""
