"""The models. Each turns a batch of users and their neighbours into embeddings."""
