//! Checks on the shaders that need no adapter.

use super::catalog::kernels;
use super::kernel::Kernel;
use crate::codec::rans::wgsl::application_library;
use crate::codec::wgsl::listed_names;
use naga::back::{glsl, hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

fn sources() -> impl Iterator<Item = (Kernel, String)> {
    kernels().into_iter().map(|kernel| (kernel, kernel.source()))
}

/// Parses and validates with no optional capability.
fn validated(kernel: Kernel, source: &str) -> (naga::Module, ModuleInfo) {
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
            // This holds the last operator within each open parenthesis. Operators stand between spaces.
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
                        "{kernel:?}: {line}"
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
        let (module, info) = validated(kernel, &source);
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
fn image_kernels_fit_the_downlevel_limits_and_the_others_the_default_ones() {
    for (kernel, source) in sources() {
        // These are the numbers of wgpu's `Limits::defaults` and `Limits::downlevel_defaults`.
        let (most_bytes, most_buffers) =
            if matches!(kernel, Kernel::Array(_) | Kernel::Pac) { (16384, 8) } else { (16352, 4) };
        let (module, info) = validated(kernel, &source);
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
            assert!(workgroup_bytes <= most_bytes, "{kernel:?}");
            assert!(storage_buffers <= most_buffers, "{kernel:?}");
            let invocations: u32 = entry_point.workgroup_size.iter().product();
            assert!(invocations <= 256, "{kernel:?}");
        }
    }
}

#[test]
fn the_buffers_of_a_learned_block_have_the_sizes_of_its_structures() {
    use crate::codec::pac::{syntax::Shape, wgsl};
    let (module, _) = validated(Kernel::Pac, &Kernel::Pac.source());
    let size_of = |name: &str| {
        let found = module.types.iter().find(|(_, own)| own.name.as_deref() == Some(name));
        found.unwrap().1.inner.size(module.to_ctx()) as usize
    };
    let shape = Shape::suiting(&[0; 100]);
    let [.., streams, sums] = wgsl::zeroed_buffers(&shape);
    assert_eq!(streams, shape.streams() * size_of("Stream"));
    assert_eq!((sums, 4 * wgsl::first_network().len()), (size_of("Sums"), size_of("Network")));
}

/// Gives each module-scope declaration of a part as its words, without comments and attributes. Members after a `.`
/// are left out, and a word keeps a `:` that follows it.
fn declarations(text: &str) -> Vec<Vec<&str>> {
    let mut declarations = Vec::<Vec<&str>>::new();
    for line in text.lines().filter_map(|line| line.split("//").next()) {
        let mut words = Vec::new();
        let is_in_name = |sign: char| sign.is_ascii_alphanumeric() || sign == '_';
        for run in line.split(|sign| !is_in_name(sign) && !".:@".contains(sign)) {
            words.extend(
                run.split('.').next().filter(|word| !word.is_empty() && !word.starts_with('@')),
            );
        }
        let keyword =
            words.iter().position(|word| ["fn", "const", "struct", "alias", "var"].contains(word));
        match (keyword, declarations.last_mut()) {
            (Some(keyword), _) if !line.starts_with(' ') => {
                declarations.push(words.split_off(keyword))
            }
            (_, Some(declaration)) => declaration.extend(words),
            _ => {}
        }
    }
    declarations
}

fn declared_names(text: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for words in declarations(text) {
        // A variable's address space comes before its name, which is the first word with a colon.
        let name = if words[0] == "var" {
            words.iter().find(|word| word.ends_with(':'))
        } else {
            words.get(1)
        };
        names.push(name.unwrap().trim_end_matches(':'));
    }
    names
}

/// Gives the file, name and owner of each use of a name that is declared in a part which the file does not list.
fn unlisted_uses(parts: &[(&str, &str)]) -> Vec<String> {
    let owners: std::collections::HashMap<_, _> = parts
        .iter()
        .flat_map(|&(part, text)| declared_names(text).into_iter().map(move |name| (name, part)))
        .collect();
    let mut unlisted = Vec::new();
    for &(part, text) in parts {
        for words in declarations(text) {
            let is_local = |name: &str| {
                words.iter().any(|word| word.strip_suffix(':') == Some(name))
                    || words
                        .windows(2)
                        .any(|pair| ["let", "var"].contains(&pair[0]) && pair[1] == name)
            };
            for &word in &words {
                if let Some(&owner) = owners.get(word)
                    && owner != part
                    && !listed_names(text).any(|listed| listed == owner)
                    && !is_local(word)
                {
                    unlisted.push(format!("{part} uses {word} from {owner}"));
                }
            }
        }
    }
    unlisted
}

#[test]
fn no_file_uses_a_name_from_a_part_that_it_does_not_list() {
    let user = ("user", "fn twice() -> u32 {\n    return 2u * ONE;\n}\n");
    assert_eq!(unlisted_uses(&[user, ("one", "const ONE = 1u;\n")]), ["user uses ONE from one"]);

    let application = (application_library(2), &["streams.wgsl"][..]);
    for (library, roots) in kernels().into_iter().map(Kernel::library).chain([application]) {
        assert_eq!(unlisted_uses(&library.parts(roots)), [""; 0]);
    }
}

#[test]
fn the_text_for_applications_opens_with_its_manual_and_has_only_prefixed_names() {
    for element_bytes in [1, 2, 4, 8] {
        let text = application_library(element_bytes).assemble(&["streams.wgsl"]);
        assert!(text.starts_with("// Reads an L3 array in place."));
        let names = declared_names(&text);
        assert!(
            names.iter().all(|name| name.starts_with("l3_") || name.starts_with("L3")),
            "{names:?}"
        );
        let documented = "l3_open l3_start l3_has_next l3_position l3_next l3_ended_soundly l3_element_count \
                          l3_stream_count L3_STREAMS L3_BLOCK_VECTORS";
        for name in documented.split(' ') {
            assert!(names.contains(&name), "{name}");
        }
    }
}
