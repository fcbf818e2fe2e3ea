//! A harness that starts real bitshard processes, and the clients that talk to them.
