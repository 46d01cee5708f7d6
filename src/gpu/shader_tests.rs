//! Checks on the shaders that need no adapter.

use super::job::{self, Job};
use super::kernel::Kernel;
use crate::Mode;
use naga::back::{glsl, hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use std::mem::offset_of;

fn kernels() -> impl Iterator<Item = Kernel> {
    [Mode::Dense, Mode::Paeth].into_iter().flat_map(|mode| {
        let layouts = [(8, false), (8, true), (16, false), (16, true)];
        (1..=4).flat_map(move |channels| {
            layouts.map(|(bits, aligned)| Kernel { mode, channels, bits, aligned })
        })
    })
}

/// Parses and validates with no optional capability.
fn validated(kernel: Kernel) -> (naga::Module, ModuleInfo) {
    let source = kernel.source();
    let module = naga::front::wgsl::parse_str(&source)
        .unwrap_or_else(|error| panic!("{kernel:?}: {}", error.emit_to_string(&source)));
    let info = Validator::new(ValidationFlags::all(), Capabilities::empty())
        .validate(&module)
        .unwrap_or_else(|error| panic!("{kernel:?}: {}", error.emit_to_string(&source)));
    (module, info)
}

#[test]
fn every_kernel_translates_to_every_shading_language() {
    for kernel in kernels() {
        let (module, info) = validated(kernel);

        let words = spv::write_vec(&module, &info, &Default::default(), None).unwrap();
        assert_eq!(words[0], 0x0723_0203, "{kernel:?}");

        let options = msl::Options { lang_version: (2, 0), ..Default::default() };
        let (metal, report) =
            msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        assert!(report.entry_point_names[0].is_ok() && metal.contains("kernel void"), "{kernel:?}");

        let mut text = String::new();
        let report = hlsl::Writer::new(&mut text, &Default::default(), &Default::default())
            .write(&module, &info, None)
            .unwrap();
        assert!(report.entry_point_names[0].is_ok() && text.contains("numthreads"), "{kernel:?}");

        let mut text = String::new();
        let entry = glsl::PipelineOptions {
            shader_stage: naga::ShaderStage::Compute,
            entry_point: "main".into(),
            multiview: None,
        };
        let options = glsl::Options::default();
        glsl::Writer::new(&mut text, &module, &info, &options, &entry, Default::default())
            .and_then(|mut writer| writer.write())
            .unwrap();
        assert!(text.contains("local_size_x"), "{kernel:?}");
    }
}

#[test]
fn every_kernel_fits_the_downlevel_limits() {
    let limits = wgpu::Limits::downlevel_defaults();
    for kernel in kernels() {
        let (module, _) = validated(kernel);
        let (mut workgroup_bytes, mut storage_buffers) = (0, 0);
        for (_, variable) in module.global_variables.iter() {
            match variable.space {
                naga::AddressSpace::WorkGroup => {
                    workgroup_bytes += module.types[variable.ty].inner.size(module.to_ctx());
                }
                naga::AddressSpace::Storage { .. } => storage_buffers += 1,
                _ => {}
            }
        }
        assert!(workgroup_bytes <= limits.max_compute_workgroup_storage_size, "{kernel:?}");
        assert!(storage_buffers <= limits.max_storage_buffers_per_shader_stage, "{kernel:?}");
        let invocations: u32 = module.entry_points[0].workgroup_size.iter().product();
        assert!(invocations <= limits.max_compute_invocations_per_workgroup, "{kernel:?}");
    }
}

#[test]
fn rust_and_wgsl_agree_on_layouts_and_constants() {
    macro_rules! fields {
        ($($name:ident),*) => { [$((stringify!($name), offset_of!(Job, $name) as u32)),*] };
    }
    #[rustfmt::skip]
    let rust_fields = fields![
        first_workgroup, index_at, payload_at, pixels_at, width, height, patch_width, patch_height,
        first_patch, subtract_green, max_sample, sample_bits, values_at, value_count, status_at
    ];
    for kernel in kernels() {
        let (module, _) = validated(kernel);
        let (_, job) =
            module.types.iter().find(|(_, ty)| ty.name.as_deref() == Some("Job")).unwrap();
        let naga::TypeInner::Struct { members, span } = &job.inner else { panic!("no struct") };
        let wgsl_fields: Vec<_> =
            members.iter().map(|member| (member.name.as_deref().unwrap(), member.offset)).collect();
        assert_eq!(wgsl_fields, rust_fields);
        assert_eq!(*span as usize, size_of::<Job>());

        for (name, value) in [
            ("LANE_COLUMNS", job::LANE_COLUMNS),
            ("STRIP_LANES", job::STRIP_LANES),
            ("WORKGROUP_LANES", job::WORKGROUP_LANES),
        ] {
            let mut constants = module.constants.iter().map(|(_, constant)| constant);
            let constant = constants.find(|constant| constant.name.as_deref() == Some(name));
            let literal = naga::Expression::Literal(naga::Literal::U32(value));
            assert_eq!(module.global_expressions[constant.unwrap().init], literal, "{name}");
        }
    }
}
