// Multiplies a coded bf16 matrix by a vector, without ever storing the decoded matrix.
//
// A row is 2,048 elements, so a block holds 4 rows, and each of its 8 streams has an eighth of each.

const COLUMN_VECTORS = 2048u / 8u;

@group(0) @binding(0) var<storage, read> l3_coded: array<u32>;
// It has eight numbers for each vector of a row: first those of the even columns, then those of the odd ones.
@group(0) @binding(1) var<storage, read> factors: array<mat2x4<f32>>;
// It gets eight sums for each row, one from each stream.
@group(0) @binding(2) var<storage, read_write> sums: array<f32>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let matrix = l3_open(0u, lane, 256u);
    var stream = l3_start(matrix, id.x);
    while l3_has_next(&stream) {
        let row = l3_position(&stream) / COLUMN_VECTORS;
        var sum = 0.0;
        for (var column = id.x % L3_STREAMS; column < COLUMN_VECTORS; column += L3_STREAMS) {
            // A bf16 is the top half of an f32.
            let pairs = l3_next(matrix, &stream);
            sum += dot(bitcast<vec4<f32>>(pairs << vec4(16u)), factors[column][0]);
            sum += dot(bitcast<vec4<f32>>(pairs & vec4(0xffff0000u)), factors[column][1]);
        }
        sums[row * L3_STREAMS + id.x % L3_STREAMS] = sum;
    }
}
