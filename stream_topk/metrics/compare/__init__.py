"""Which of two models is better: the tests, and the rows that report them."""
