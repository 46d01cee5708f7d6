// Writes padding: it decodes nothing, and every pixel is entry 0 of the job's tables.
// #use common.wgsl, convert.wgsl, stage.wgsl, store.wgsl
// #use WORKGROUP_LANES

@compute @workgroup_size(WORKGROUP_LANES)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let workgroup = id.y * grid.x + id.x;
    let job = find_job(workgroup);
    let place = locate(job, workgroup, lane);
    if has_turn(lane, 0u) {
        stage_row(job, lane, 0u, Samples());
    }
    workgroupBarrier();
    for (var y = 0u; y < place.rows; y++) {
        store_row(job, place, y);
    }
    report_outcome(workgroup, lane, false);
}
