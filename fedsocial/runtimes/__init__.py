"""Where a federation runs besides this process: as processes over gRPC, and on Ray."""
