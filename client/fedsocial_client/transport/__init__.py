"""The client's end of the mutual-TLS gRPC stream."""
