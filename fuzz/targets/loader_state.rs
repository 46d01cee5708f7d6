#![no_main]
l3_fuzz::target!(loader_state);
