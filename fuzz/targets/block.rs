#![no_main]
l3_fuzz::target!(block);
