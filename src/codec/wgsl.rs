//! Assembles a WGSL shader from named parts: files, and constants and structures that come from Rust.
//!
//! WGSL has no imports, so a file lists the parts that it needs at its top, in lines such as
//! `// #use row.wgsl, CHANNELS`. A name without `.wgsl` is defined in Rust. It may stand for one of several
//! files, as `output` stands for the file that stores to a buffer or for the one that stores to a texture.
//! WGSL declarations may come in any order, so the order of the parts does not matter.
//!
//! A line `// #unroll` has the loop after it written out. wgpu adds a counter to every loop, which keeps drivers from
//! doing that themselves.

use std::borrow::Cow;
use std::collections::HashMap;

const USE: &str = "// #use ";
const UNROLL: &str = "// #unroll";

/// A structure of `u32` fields that Rust and WGSL lay out alike. [`shared_struct`] declares one.
pub(crate) trait SharedStruct {
    const NAME: &str;
    const FIELDS: &[&str];
}

/// Declares a `repr(C)` structure of `u32` fields, which [`Library::structure`] then declares in WGSL.
macro_rules! shared_struct {
    ($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
        pub(crate) struct $name {
            $($(#[$field_doc])* pub $field: u32,)*
        }

        impl $crate::codec::wgsl::SharedStruct for $name {
            const NAME: &str = stringify!($name);
            const FIELDS: &[&str] = &[$(stringify!($field)),*];
        }
    };
}

/// Adds files to a library under their own names. The folder is relative to the calling source file.
macro_rules! add_files {
    ($library:expr, $folder:literal, [$($name:literal),* $(,)?]) => {
        $($library.define($name, include_str!(concat!($folder, $name)));)*
    };
}

pub(crate) use {add_files, shared_struct};

/// The parts that a shader may use, by name.
#[derive(Default)]
pub(crate) struct Library(HashMap<&'static str, Cow<'static, str>>);

impl Library {
    pub fn define(&mut self, name: &'static str, text: impl Into<Cow<'static, str>>) {
        let earlier = self.0.insert(name, text.into());
        assert!(earlier.is_none(), "two parts of a shader are named {name}");
    }

    /// Defines a constant of the type `u32`.
    pub fn number(&mut self, name: &'static str, value: u32) {
        self.define(name, format!("const {name} = {value}u;\n"));
    }

    /// Defines a constant of the type `bool`.
    pub fn flag(&mut self, name: &'static str, value: bool) {
        self.define(name, format!("const {name} = {value};\n"));
    }

    pub fn structure<T: SharedStruct>(&mut self) {
        let fields: String = T::FIELDS.iter().map(|field| format!("    {field}: u32,\n")).collect();
        self.define(T::NAME, format!("struct {} {{\n{fields}}}\n", T::NAME));
    }

    /// Defines `fn name(at: u32) -> T`, which reads a structure from word `at` of an `array<u32>`. The part
    /// `array_part` declares that array.
    pub fn loader<T: SharedStruct>(&mut self, name: &'static str, array_part: &str, array: &str) {
        let words: String =
            (0..T::FIELDS.len()).map(|at| format!("{array}[at + {at}u], ")).collect();
        let structure = T::NAME;
        let function =
            format!("fn {name}(at: u32) -> {structure} {{\n    return {structure}({words});\n}}\n");
        self.define(name, format!("{USE}{array_part}, {structure}\n{function}"));
    }

    /// Gives the name and text of the `roots`, and then of every part that they use, directly or not.
    pub fn parts<'a>(&'a self, roots: &[&'a str]) -> Vec<(&'a str, &'a str)> {
        let mut names = roots.to_vec();
        let mut parts = Vec::new();
        while let Some(&name) = names.get(parts.len()) {
            let text =
                self.0.get(name).unwrap_or_else(|| panic!("no part of the shader is named {name}"));
            for used in listed_names(text) {
                if !names.contains(&used) {
                    names.push(used);
                }
            }
            parts.push((name, &text[..]));
        }
        parts
    }

    /// Joins the [parts](Self::parts) into one shader, without their `#use` lines.
    pub fn assemble(&self, roots: &[&str]) -> String {
        let lines = self.parts(roots).into_iter().flat_map(|(_, text)| text.split_inclusive('\n'));
        let (mut lines, mut shader) = (lines.filter(|line| !line.starts_with(USE)), String::new());
        while let Some(line) = lines.next() {
            match line.trim_end().strip_suffix(UNROLL) {
                Some(indent) => shader += &self.unrolled(indent, &mut lines),
                None => shader += line,
            }
        }
        shader
    }

    /// Takes a loop of the form `for (var NAME = 0u; NAME < END; NAME++) {`, where `END` is a literal or a [`Self::number`].
    fn unrolled<'a>(&self, indent: &str, lines: &mut impl Iterator<Item = &'a str>) -> String {
        let words: Vec<_> = lines.next().unwrap_or_default().split_whitespace().collect();
        let ["for", "(var", name, "=", "0u;", _, "<", end, _, "{"] = words[..] else {
            panic!("cannot unroll {words:?}");
        };
        let literal = self
            .0
            .get(end.trim_end_matches(';'))
            .map_or(end, |text| text.split(" = ").last().unwrap_or(end));
        let count: u32 =
            literal.trim_end_matches(['u', ';', '\n']).parse().expect("it is a number");
        let body: String =
            lines.take_while(|line| line.trim_end().strip_prefix(indent) != Some("}")).collect();
        (0..count)
            .map(|turn| {
                format!("{indent}{{\n{indent}    let {name} = {turn}u;\n{body}{indent}}}\n")
            })
            .collect()
    }
}

/// Gives the names in a part's `#use` lines.
pub(crate) fn listed_names(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.strip_prefix(USE)).flat_map(|names| names.split(", "))
}
