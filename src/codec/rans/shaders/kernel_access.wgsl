// These functions serve our own kernels, which bind an array's header, table and index apart from its blocks.
// #use table.wgsl

@group(0) @binding(2) var<storage, read> head: array<u32>;

fn l3_head(at: u32) -> u32 {
    return head[at];
}

// A kernel opens one array, so the table in workgroup memory is always that array's.
fn l3_entry(array_at: u32, slot: u32) -> u32 {
    return l3_table[slot];
}
