//! Opens the GPU that the benchmarks measure.

use l3_codec::gpu::GpuDecoder;

/// Takes a hardware adapter, or says why the GPU's figures are skipped. With `L3_REQUIRE_GPU=1` it also takes a software
/// adapter, and fails if there is none.
pub fn open() -> l3_codec::Result<Option<GpuDecoder>> {
    if std::env::var("L3_REQUIRE_GPU").is_ok_and(|value| value == "1") {
        return GpuDecoder::new().map(Some);
    }
    Ok(GpuDecoder::on_hardware().inspect_err(|cause| println!("GPU figures skipped: {cause}")).ok())
}
