"""What runs in a child process, often under another interpreter.

These files run on Python 3.7 and later. They import NumPy, their framework and each other
(relatively), and never the rest of oprun.
"""
