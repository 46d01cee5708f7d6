// The steps `sum` and `gather` put the packed patches back to back.
// #use band.wgsl

var<workgroup> totals: array<u32, 256>;

// This step has a single workgroup, in which each lane sums a share of the lengths.
@compute @workgroup_size(256)
fn sum(@builtin(local_invocation_index) lane: u32) {
    let share = (band.patches + 255u) / 256u;
    let first = lane * share + 1u;
    let end = min(first + share, band.patches + 1u);
    var total = 0u;
    for (var at = first; at < end; at++) {
        total += body[at];
    }
    var offset = total;
    for (var step = 1u; step < 256u; step *= 2u) {
        totals[lane] = offset;
        workgroupBarrier();
        if lane >= step {
            offset += totals[lane - step];
        }
        workgroupBarrier();
    }
    offset -= total;
    for (var at = first; at < end; at++) {
        offset += body[at];
        body[at] = offset;
    }
    if lane == 0u {
        body[0] = 0u;
    }
    report_finished(lane);
}

@compute @workgroup_size(LANES)
fn gather(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let number = patch_number(id);
    let start = body[number];
    // No valid patch is longer than `patch_words`. But if a driver has stopped `sum` early, the difference can wrap,
    // and the loop would then never end.
    let length = min(body[number + 1u] - start, band.patch_words);
    for (var word = lane; word < length; word += LANES) {
        body[band.patches + 1u + start + word] = scratch[number * band.patch_words + word];
    }
    report_finished(lane);
}
