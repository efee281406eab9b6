"""The outcome of a case: where its right answer stands among its candidates."""

# An outcome is one int32 row per case: all that counting needs, whatever the tie rule.
ABOVE = 0  # candidates scoring higher than the best right answer, or one of the states below
TIED = 1  # wrong candidates sharing its score
BEFORE = 2  # those of TIED that are listed before it
RIGHT_TIED = 3  # right candidates sharing its score, itself included
SIZE = 4  # candidates, padding apart; UNKNOWN_SIZE for ready ranks
RIGHT = 5  # right candidates, whatever their score
OUTCOME_FIELDS = 6
UNKNOWN_SIZE = -1
ABSENT, INVALID, UNLABELLED, PENDING, EXPIRED = -1, -2, -3, -4, -5
REPEATED = -6  # a second prediction under one id, which counts nowhere
FAR_DOWN = 2**30
