"""Compiled loops, and the means of compiling and running them."""
