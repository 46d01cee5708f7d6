#![no_main]
l3_fuzz::target!(shard_index);
