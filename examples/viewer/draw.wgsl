// Draws the decoded region, which lies in the top left corner of the texture. `Region` in camera.rs explains the fields.

struct Placement {
    step: vec2<f32>,
    offset: vec2<f32>,
    size: vec2<f32>,
}

@group(0) @binding(0) var decoded: texture_2d<f32>;
@group(0) @binding(1) var blend: sampler;
@group(0) @binding(2) var<uniform> placement: Placement;

const BACKGROUND = vec3(0.15);

// One triangle covers the whole window.
@vertex
fn corner(@builtin(vertex_index) number: u32) -> @builtin(position) vec4<f32> {
    return vec4(f32(number % 2u) * 4.0 - 1.0, f32(number / 2u) * 4.0 - 1.0, 0.0, 1.0);
}

@fragment
fn pixel(@builtin(position) position: vec4<f32>) -> @location(0) vec4<f32> {
    let place = position.xy * placement.step + placement.offset;
    // The texels beyond the region are left from earlier frames, and must not be blended in.
    let within = clamp(place, vec2(0.5), placement.size - 0.5);
    let color = textureSample(decoded, blend, within / vec2<f32>(textureDimensions(decoded)));
    let is_shown = all(place >= vec2(0.0)) && all(place <= placement.size);
    return vec4(mix(BACKGROUND, color.rgb, select(0.0, color.a, is_shown)), 1.0);
}
