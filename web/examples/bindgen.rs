//! Writes the JavaScript that loads a WebAssembly module, as the `wasm-bindgen` program does. Unlike an
//! installed program, this always has the version that the module was built with.

fn main() -> anyhow::Result<()> {
    let [_, module, folder] = &std::env::args_os().collect::<Vec<_>>()[..] else {
        anyhow::bail!("give the .wasm file, and then the folder to write to");
    };
    wasm_bindgen_cli_support::Bindgen::new()
        .input_path(module)
        .web(true)?
        .omit_default_module_path(false)
        .generate(folder)
}
