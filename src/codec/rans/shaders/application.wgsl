// These functions serve an application's shader, which has one binding for its arrays and may open several.
// #use table.wgsl
// #use l3_coded, L3_HEADER_WORDS, L3_SYMBOLS

fn l3_head(at: u32) -> u32 {
    return l3_coded[at];
}

// Takes one step of the binary search for the entry that holds a table slot.
fn l3_search(table_at: u32, entries: u32, slot: u32, number: u32, step: u32) -> u32 {
    let is_before = number + step < entries && l3_head(table_at + number + step - 1u) >> 16u <= slot;
    return number + select(0u, step, is_before);
}

// Gives a table slot's word of an array's table. Where a shader opens only one array, its compiler drops the
// search.
fn l3_entry(array_at: u32, slot: u32) -> u32 {
    if array_at == l3_table_owner {
        return l3_table[slot];
    }
    let at = array_at + L3_HEADER_WORDS;
    let entries = min(l3_head(array_at + 4u) >> 16u, L3_SYMBOLS);
    // The search is written out, because llvmpipe ends a shader's loops after 65,535 iterations in all.
    var number = l3_search(at, entries, slot, 0u, 256u);
    number = l3_search(at, entries, slot, number, 128u);
    number = l3_search(at, entries, slot, number, 64u);
    number = l3_search(at, entries, slot, number, 32u);
    number = l3_search(at, entries, slot, number, 16u);
    number = l3_search(at, entries, slot, number, 8u);
    number = l3_search(at, entries, slot, number, 4u);
    number = l3_search(at, entries, slot, number, 2u);
    number = l3_search(at, entries, slot, number, 1u);
    let start = select(l3_head(at + number - 1u) >> 16u, 0u, number == 0u);
    return l3_slot_entry(l3_head(at + number), start, slot);
}
