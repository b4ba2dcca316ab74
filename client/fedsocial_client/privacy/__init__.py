"""The guard, through which every release passes, the keyholder's duties, and the ledger that both write to."""
