// Encodes a `dense` patch in each workgroup. The scalar twin is `encode_patch` in src/codec/dense/reference/row.rs.
//
// A packed patch starts with a word that has its kind in the low two bits, and its stream's length in bytes above
// them. The stream follows. No barrier depends on the pixels, as some compilers cannot prove such a branch uniform.
// #use band.wgsl, fit.wgsl, patch.wgsl, rice.wgsl, stream.wgsl, strokes.wgsl
// #use CHANNELS, COLOR_STROKE_BITS, FEW_STROKES, FLAT, GRAY_STROKE_BITS, GROUP, PAINTED, PATCH_HEIGHT, PATCH_WIDTH
// #use PREDICTED, RAW

// A kind that has not been tried has this length.
const UNTRIED = 1u << 30u;

@compute @workgroup_size(LANES)
fn pack(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    load_patch(id.xy * vec2(PATCH_WIDTH, PATCH_HEIGHT), lane);
    clear_stream(lane);
    clear_sums(lane);
    workgroupBarrier();
    survey_patch(lane);
    workgroupBarrier();
    let fresh = atomicLoad(&fresh_pixels);
    subtract_green_if_smoother();
    workgroupBarrier();

    let predicts = fresh > FEW_STROKES;
    predict_planes(lane, predicts && own_y < size.y);
    workgroupBarrier();
    if predicts {
        bound_codes(lane);
    }
    workgroupBarrier();
    if predicts {
        choose_codes(lane);
    }
    workgroupBarrier();
    if predicts && own_y < size.y {
        measure_group(lane);
    }
    workgroupBarrier();
    var predicted = Layout(0u, 0u, 0u, UNTRIED);
    if predicts {
        predicted = lay_out_predicted();
    }

    // The rest chooses as `choose_stream` in src/codec/dense/tuning.rs does.
    let to_beat = predicted.bytes - min(fresh / 2u, predicted.bytes);
    let is_sparse = 4u * fresh <= 3u * PATCH_WIDTH * size.y;
    let least_painted = fresh * select(GRAY_STROKE_BITS, COLOR_STROKE_BITS, CHANNELS > 2u) / 8u;
    let paints = fresh > 1u && (!predicts || (is_sparse && least_painted < to_beat));
    var colors: Colors;
    if paints && lane < PATCH_HEIGHT {
        colors = follow_strokes(lane);
    }
    workgroupBarrier();
    if paints && lane < size.y {
        paint_row(lane, colors);
        atomicStore(&row_lengths[lane], position);
    }
    workgroupBarrier();
    var kind = PREDICTED;
    var bytes = predicted.bytes;
    if paints {
        let bits = sum_rows(lane);
        position = bits.x;
        if (bits.y + 7u) / 8u <= to_beat {
            kind = PAINTED;
            bytes = (bits.y + 7u) / 8u;
        }
    }
    // A patch is flat if only its first pixel is fresh.
    let plain_bytes = select(size.x * size.y, 1u, fresh == 1u) * PIXEL_BITS / 8u;
    if plain_bytes <= bytes {
        kind = select(RAW, FLAT, fresh == 1u);
        bytes = plain_bytes;
    }

    is_writing = true;
    if kind == PREDICTED && own_y < size.y {
        write_predicted(lane, predicted);
    } else if kind == PAINTED && lane < size.y {
        paint_row(lane, colors);
    } else if kind < PREDICTED {
        position = (own_y * size.x + own_x) * PIXEL_BITS;
        for (var x = own_x; x < min(own_x + GROUP, size.x) && position < 8u * bytes; x++) {
            put_pixel(x, own_y);
        }
    }
    workgroupBarrier();

    let number = patch_number(id);
    let words = 1u + (bytes + 3u) / 4u;
    for (var word = lane; word < words; word += LANES) {
        let value = atomicLoad(&stream[max(word, 1u) - 1u]);
        scratch[number * band.patch_words + word] = select(value, 4u * bytes + kind, word == 0u);
    }
    report_packed(number, words, lane);
}
