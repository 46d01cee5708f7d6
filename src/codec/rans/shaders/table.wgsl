// This file holds the table that turns a rANS state's low bits, its table slot, into a symbol.
// #use L3_SLOTS

// This is the rANS decoding table. For each table slot it holds the symbol in bits 0 to 8, the slot's place
// in the symbol's span in bits 9 to 19, and the symbol's frequency above.
var<workgroup> l3_table: array<u32, L3_SLOTS>;
// That table belongs to the array that starts at this word.
var<private> l3_table_owner: u32;

// Gives a table slot's word of `l3_table`, from its symbol's entry in the array and that symbol's first slot.
fn l3_slot_entry(entry: u32, start: u32, slot: u32) -> u32 {
    return (entry & 511u) | ((slot - start) << 9u) | (((entry >> 16u) - start) << 20u);
}
