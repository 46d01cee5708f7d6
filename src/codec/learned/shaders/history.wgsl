// Keeps a lane's last four rows, and passes pixels between the lanes of a patch.
// #use context.wgsl, convert.wgsl, row.wgsl
// #use BITS, CHANNELS, LANE_COLUMNS, STRIPS, WORKGROUP_LANES

// A row is kept with this many columns of the neighbouring strip on either side. A `column` counts from the first.
const MARGIN = 2u;
const KEPT_COLUMNS = LANE_COLUMNS + 2u * MARGIN;
const PIXEL_WORDS = (CHANNELS * BITS + 31u) / 32u;

var<private> history: array<u32, 4u * KEPT_COLUMNS * PIXEL_WORDS>;

fn history_at(y: u32, column: u32) -> u32 {
    return (y % 4u * KEPT_COLUMNS + column) * PIXEL_WORDS;
}

fn keep(y: u32, column: u32, pixel: Pixel) {
    history[history_at(y, column) + PIXEL_WORDS - 1u] = pixel.y;
    history[history_at(y, column)] = pixel.x;
}

fn kept(y: u32, column: u32) -> Pixel {
    let at = history_at(y, column);
    return Pixel(history[at], select(0u, history[at + PIXEL_WORDS - 1u], PIXEL_WORDS > 1u));
}

fn four_kept(y: u32, column: u32) -> Four {
    return four_of(kept(y, column), kept(y, column + 1u), kept(y, column + 2u), kept(y, column + 3u));
}

// Each border between two strips of a patch has room for three pixels.
var<workgroup> borders: array<array<Pixel, 3>, WORKGROUP_LANES / STRIPS * (STRIPS - 1u)>;

// Sends pixels to the next lane of the patch in one direction, and gives those that come from the other side. A lane
// with no neighbour there gets `fallback`. All lanes call it.
fn pass_on(lane: u32, is_rightward: bool, sent: array<Pixel, 3>, fallback: Pixel) -> array<Pixel, 3> {
    let right_border = lane - lane / STRIPS;
    let has_left = lane % STRIPS > 0u;
    let has_right = lane % STRIPS < STRIPS - 1u;
    workgroupBarrier();
    if select(has_left, has_right, is_rightward) {
        borders[right_border - u32(!is_rightward)] = sent;
    }
    workgroupBarrier();
    if select(has_right, has_left, is_rightward) {
        return borders[right_border - u32(is_rightward)];
    }
    return array(fallback, fallback, fallback);
}

// Gives one channel of four pixels of a row's left half and of the four that lie 8 columns to their right.
fn row_words(left: Four, right: Four, channel: u32, green: u32) -> vec4<u32> {
    let added = select(0u, green, channel == 1u || channel == 2u);
    let low = (channel_of(left, channel) + added * left.low) & vec4(SAMPLE_RANGE - 1u);
    return low + ((channel_of(right, channel) + added * right.low) & vec4(SAMPLE_RANGE - 1u)) * 0x10000u;
}

fn row_of(quarters: array<Four, 4>, channel: u32, green: u32) -> Row {
    return Row(row_words(quarters[0], quarters[2], channel, green), row_words(quarters[1], quarters[3], channel, green));
}

fn kept_samples(y: u32, green: u32) -> Samples {
    let quarters = array(
        four_kept(y, MARGIN),
        four_kept(y, MARGIN + 4u),
        four_kept(y, MARGIN + 8u),
        four_kept(y, MARGIN + 12u),
    );
    let red = u32(CHANNELS > 2u);
    return Samples(
        row_of(quarters, red, green),
        row_of(quarters, 1u - red, green),
        row_of(quarters, 2u, green),
        row_of(quarters, 3u, green),
    );
}
