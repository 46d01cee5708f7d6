#![no_main]
l3_fuzz::target!(round_trip);
