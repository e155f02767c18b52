"""The ops of saved programs that have no kernel, and what else running a program takes."""
