"""The stored form of counts, and when stored counts may be continued."""
