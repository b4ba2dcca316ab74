"""Ids, the records that users' tables hold, and the one reader and writer of those tables."""
