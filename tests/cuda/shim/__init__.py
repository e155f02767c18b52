"""The host shim: the shipped .cu text, compiled by g++ and run on this CPU behind the real seam.

It proves logic, bounds and ordering. It is no GPU, and says nothing of speed or of a card.
"""
