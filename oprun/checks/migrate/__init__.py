"""A model that gives the old answers on a new release. `run.migrate` is the way in."""
