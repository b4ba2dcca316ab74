"""The ClientApp: what a client answers to each message of a run."""
