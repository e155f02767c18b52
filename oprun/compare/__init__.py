"""Whether two results agree, and if not, why."""
