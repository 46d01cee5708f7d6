// Computes the CRC-32 of a piece with a team of 32 lanes. Member m takes words m, m + 32 and so on.
//
// A word stands for a polynomial, bits reversed, and the CRC is the sum of each word times x^32 to the
// power of its distance from the end. So the members' sums are independent.
// #use LANES, TEAM, TEAMS

// `crc_factors` in src/gpu_plan/array/crc.rs computes these.
struct Factors {
    // This holds each value of each byte of a word, times x^(32 * TEAM).
    steps: array<u32, 1024>,
    // This holds x^(32 * (1 + distance)) for each distance from the piece's end, in words.
    ends: array<u32, TEAM>,
}

@group(0) @binding(1) var<storage, read> factors: Factors;

var<workgroup> crc_steps: array<u32, 1024>;
var<workgroup> crc_sums: array<atomic<u32>, TEAMS>;

fn crc_prepare(lane: u32) {
    for (var at = lane; at < 1024u; at += LANES) {
        crc_steps[at] = factors.steps[at];
    }
    atomicStore(&crc_sums[lane / TEAM], 0u);
    workgroupBarrier();
}

// Adds word `at` of a piece to a member's sum, which starts at 0. `seed` is the piece's number.
fn crc_add(sum: u32, word: u32, at: u32, seed: u32) -> u32 {
    let moved = crc_steps[sum & 255u] ^ crc_steps[256u + ((sum >> 8u) & 255u)]
        ^ crc_steps[512u + ((sum >> 16u) & 255u)] ^ crc_steps[768u + (sum >> 24u)];
    return moved ^ word ^ select(0u, ~seed, at == 0u);
}

// Gives the CRC of the team's piece. The whole workgroup calls it, once after each `crc_prepare`.
fn crc_finish(lane: u32, sum: u32, words: u32) -> u32 {
    var factor = factors.ends[(words - 1u - lane) % TEAM];
    var product = 0u;
    for (var bit = 0u; bit < 32u; bit++) {
        product ^= factor * ((sum << bit) >> 31u);
        factor = (factor >> 1u) ^ (0xedb88320u * (factor & 1u));
    }
    atomicXor(&crc_sums[lane / TEAM], product);
    workgroupBarrier();
    return ~atomicLoad(&crc_sums[lane / TEAM]);
}
