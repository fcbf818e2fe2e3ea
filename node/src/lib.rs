//! One replica of one bitshard shard.
