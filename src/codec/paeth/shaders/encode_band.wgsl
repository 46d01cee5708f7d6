// This file holds what the `paeth` encoder shares with the files that read its input.
// #use PaethBand, BITS

const SAMPLE_MASK = (1u << BITS) - 1u;

// src/gpu_plan/paeth_encoder.rs describes the fields.
@group(0) @binding(0) var<uniform> band: PaethBand;
