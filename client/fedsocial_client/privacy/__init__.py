"""The guard, through which every release passes, and the ledger that it charges."""
