//! Checks on the shaders that need no adapter.

use super::array::encode::EncodeJob;
use super::array::kernel::{ArrayKernel, Task};
use super::array::read::ReadJob;
use super::encoder::Band;
use super::job::{self, Job};
use super::kernel::{EncodeKernel, Input, Kernel, Store};
use super::texel::{self, Texels};
use super::wgpu;
use crate::layout::OutputPixel;
use crate::mode::Mode;
use naga::back::{glsl, hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use std::mem::offset_of;

/// Every kernel for stored samples, and every kind of output with the other choices taken in turn.
fn kernels() -> impl Iterator<Item = Kernel> {
    let mut outputs = Vec::new();
    for (channels, element_bytes) in (1..=4).flat_map(|count| [1, 2, 4].map(|bytes| (count, bytes)))
    {
        for (planar, store) in [false, true]
            .map(|planar| [Store::Vectors, Store::Words].map(|store| (planar, store)))
            .concat()
        {
            outputs.push((
                OutputPixel { channels, element_bytes, planar: planar && channels > 1 },
                store,
            ));
        }
    }
    outputs.extend(Texels::all().map(|texels| {
        let (channels, element) = texel::contents(texels.format).unwrap();
        let (channels, element_bytes) = (channels.count(), element.bytes() as u8);
        (OutputPixel { channels, element_bytes, planar: false }, Store::Texels(texels))
    }));
    let mut kernels = Vec::new();
    for (turn, (pixel, store)) in outputs.into_iter().enumerate() {
        let (channels, bits) = (pixel.channels, 8 * u32::from(pixel.element_bytes).min(2));
        let (is_tabled, flips, is_bgr) = (false, false, false);
        let stored =
            Kernel { method: None, channels, bits, pixel, is_tabled, flips, is_bgr, store };
        let methods = [Some(Mode::Dense), Some(Mode::Paeth), None];
        if !pixel.planar && pixel.element_bytes < 4 && turn % 4 < 2 {
            kernels.extend(methods[..2].iter().map(|&method| Kernel { method, ..stored }));
        }
        let (method, channels) = (methods[turn % 3], 1 + turn as u8 / 3 % channels);
        let is_bgr = pixel.channels == 4 && turn % 2 == 0;
        kernels.push(Kernel { method, channels, is_tabled: true, flips: true, is_bgr, ..stored });
    }
    kernels.into_iter()
}

/// The name and source of every decoder and encoder.
fn sources() -> impl Iterator<Item = (String, String)> {
    let encoders =
        [Input::Buffer, Input::UnormTexture, Input::UintTexture].into_iter().flat_map(|input| {
            (1..=4).flat_map(move |channels| {
                [8, 16].map(|bits| EncodeKernel { channels, bits, input })
            })
        });
    let decoders = kernels().map(|kernel| (format!("{kernel:?}"), kernel.source()));
    let arrays = [Task::DecodeVectors, Task::DecodeBytes, Task::Verify, Task::Encode]
        .into_iter()
        .flat_map(|task| [1, 2, 4, 8].map(|element_bytes| ArrayKernel { task, element_bytes }));
    (decoders.chain(encoders.map(|kernel| (format!("{kernel:?}"), kernel.source()))))
        .chain(arrays.map(|kernel| (format!("{kernel:?}"), kernel.source())))
}

/// A struct's fields with their offsets, and its size.
fn layout<'a>(module: &'a naga::Module, name: &str) -> (Vec<(&'a str, u32)>, usize) {
    let (_, ty) = module.types.iter().find(|(_, ty)| ty.name.as_deref() == Some(name)).unwrap();
    let naga::TypeInner::Struct { members, span } = &ty.inner else { panic!("no struct") };
    let fields = members.iter().map(|member| (member.name.as_deref().unwrap(), member.offset));
    (fields.collect(), *span as usize)
}

/// Parses and validates with no optional capability.
fn validated(kernel: &str, source: &str) -> (naga::Module, ModuleInfo) {
    let module = naga::front::wgsl::parse_str(source)
        .unwrap_or_else(|error| panic!("{kernel:?}: {}", error.emit_to_string(source)));
    let info = Validator::new(ValidationFlags::all(), Capabilities::empty())
        .validate(&module)
        .unwrap_or_else(|error| panic!("{kernel:?}: {}", error.emit_to_string(source)));
    (module, info)
}

/// naga takes `a >> b << c` and `a / b << c`, but WGSL and the browsers want parentheses.
#[test]
fn no_shift_lacks_its_parentheses() {
    for (kernel, source) in sources() {
        for line in source.lines().filter_map(|line| line.split("//").next()) {
            // For each open parenthesis, the last operator within it. Operators stand between spaces.
            let mut last = vec![""];
            for word in line.split(' ') {
                let is_shift = |word: &str| matches!(word, "<<" | ">>");
                let binds = |word: &str| {
                    is_shift(word) || matches!(word, "+" | "-" | "*" | "/" | "%" | "&" | "|" | "^")
                };
                if binds(word) {
                    let before = last.pop().unwrap_or_default();
                    assert!(
                        before.is_empty() || !(is_shift(before) || is_shift(word)),
                        "{kernel}: {line}"
                    );
                    last.push(word);
                } else if !word.is_empty() && word.chars().all(|sign| "<>=!&|".contains(sign)) {
                    last.pop();
                    last.push("");
                }
                for sign in word.chars() {
                    if ")],;".contains(sign) {
                        last.pop();
                    }
                    if "([,;".contains(sign) {
                        last.push("");
                    }
                }
            }
        }
    }
}

#[test]
fn every_kernel_translates_to_every_shading_language() {
    for (kernel, source) in sources() {
        let (module, info) = validated(&kernel, &source);
        // `web/check.mjs` gives them to a browser's compiler.
        if let Some(folder) = std::env::var_os("L3_WGSL_FOLDER") {
            let name = format!("{:08x}.wgsl", crc32fast::hash(source.as_bytes()));
            std::fs::write(std::path::Path::new(&folder).join(name), &source).unwrap();
        }

        let words = spv::write_vec(&module, &info, &Default::default(), None).unwrap();
        assert_eq!(words[0], 0x0723_0203, "{kernel:?}");

        let options = msl::Options { lang_version: (2, 0), ..Default::default() };
        let (metal, report) =
            msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        assert!(
            report.entry_point_names.iter().all(Result::is_ok) && metal.contains("kernel void"),
            "{kernel:?}"
        );

        let mut text = String::new();
        let report = hlsl::Writer::new(&mut text, &Default::default(), &Default::default())
            .write(&module, &info, None)
            .unwrap();
        assert!(
            report.entry_point_names.iter().all(Result::is_ok) && text.contains("numthreads"),
            "{kernel:?}"
        );

        for entry_point in &module.entry_points {
            let mut text = String::new();
            let entry = glsl::PipelineOptions {
                shader_stage: naga::ShaderStage::Compute,
                entry_point: entry_point.name.clone(),
                multiview: None,
            };
            let options = glsl::Options::default();
            glsl::Writer::new(&mut text, &module, &info, &options, &entry, Default::default())
                .and_then(|mut writer| writer.write())
                .unwrap();
            assert!(text.contains("local_size_x"), "{kernel:?}");
        }
    }
}

#[test]
fn image_kernels_fit_the_downlevel_limits_and_array_kernels_the_default_ones() {
    for (kernel, source) in sources() {
        let is_array = kernel.starts_with("ArrayKernel");
        let limits =
            if is_array { wgpu::Limits::defaults() } else { wgpu::Limits::downlevel_defaults() };
        let (module, info) = validated(&kernel, &source);
        for (number, entry_point) in module.entry_points.iter().enumerate() {
            let (mut workgroup_bytes, mut storage_buffers) = (0, 0);
            for (handle, variable) in module.global_variables.iter() {
                let is_used = !info.get_entry_point(number)[handle].is_empty();
                match variable.space {
                    naga::AddressSpace::WorkGroup if is_used => {
                        workgroup_bytes += module.types[variable.ty].inner.size(module.to_ctx());
                    }
                    naga::AddressSpace::Storage { .. } => storage_buffers += 1,
                    _ => {}
                }
            }
            assert!(workgroup_bytes <= limits.max_compute_workgroup_storage_size, "{kernel:?}");
            assert!(storage_buffers <= limits.max_storage_buffers_per_shader_stage, "{kernel:?}");
            let invocations: u32 = entry_point.workgroup_size.iter().product();
            assert!(invocations <= limits.max_compute_invocations_per_workgroup, "{kernel:?}");
        }
    }
}

#[test]
fn rust_and_wgsl_agree_on_layouts_and_constants() {
    macro_rules! fields {
        ($type:ty: $($name:ident),*) => {
            (vec![$((stringify!($name), offset_of!($type, $name) as u32)),*], size_of::<$type>())
        };
    }
    #[rustfmt::skip]
    let job = fields![Job:
        first_workgroup, index_at, index_stride, width, height, patch_width, patch_height,
        first_patch, patches_across, subtract_green, sample_bits, status_at, skip_left, skip_top,
        columns, rows, flip, output_at, row_stride, plane_stride, planes, texel_x, texel_y, layer,
        tables_at, table_stride, last_entry
    ];
    #[rustfmt::skip]
    let band = fields![Band:
        source_at, row_stride, pixel_stride, is_bgr, width, height, side, subtract_green, patches,
        slot_words
    ];
    #[rustfmt::skip]
    let read_job = fields![ReadJob:
        first_workgroup, array_at, capacity, dtype, elements, first_start, last_start, status_at,
        first_block, rows, row_bytes, row_blocks, output_at, source_at, row_limit
    ];
    #[rustfmt::skip]
    let encode_job = fields![EncodeJob:
        first_workgroup, number, raw_at, bytes, dtype, record_at, first_block, end_block, slots_at,
        slot_rows, coded_at, window_start, window_words, status_at, workgroups
    ];
    for (task, job) in [(Task::Verify, read_job), (Task::Encode, encode_job)] {
        let (module, _) = validated("arrays", &ArrayKernel { task, element_bytes: 2 }.source());
        assert_eq!(layout(&module, "Job"), job);
    }
    let (encoder, _) =
        validated("encoder", &EncodeKernel { channels: 3, bits: 8, input: Input::Buffer }.source());
    assert_eq!(layout(&encoder, "Band"), band);
    for kernel in kernels().take(2) {
        let (module, _) = validated(&format!("{kernel:?}"), &kernel.source());
        assert_eq!(layout(&module, "Job"), job);
        for (name, value) in [
            ("LANE_COLUMNS", job::LANE_COLUMNS),
            ("STRIP_LANES", job::STRIP_LANES),
            ("WORKGROUP_LANES", job::WORKGROUP_LANES),
            ("JOBS_AT", job::JOBS_AT),
            ("JOB_WORDS", job::JOB_WORDS),
        ] {
            let mut constants = module.constants.iter().map(|(_, constant)| constant);
            let constant = constants.find(|constant| constant.name.as_deref() == Some(name));
            let literal = naga::Expression::Literal(naga::Literal::U32(value));
            assert_eq!(module.global_expressions[constant.unwrap().init], literal, "{name}");
        }
    }
}
