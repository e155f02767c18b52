"""For each family, `calls()`: small calls that between them reach every kernel and branch.

Each is run under every setting of the thresholds that changes what it launches: on the shim, on
a card, and under compute-sanitizer.
"""
