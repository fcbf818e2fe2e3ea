//! bitshard's gRPC and Redis front doors over one dispatch path.
