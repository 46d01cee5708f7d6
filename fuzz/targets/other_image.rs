#![no_main]
l3_fuzz::target!(other_image);
