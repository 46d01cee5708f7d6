//! Finding an adapter and opening a device on it.

use super::super::wgpu;
use crate::error::{Error, Result};
use std::sync::LazyLock;
use wgpu::DeviceType;

/// The adapters that can run compute shaders, best first.
///
/// Follows wgpu's `WGPU_BACKEND`, `WGPU_ADAPTER_NAME` and `WGPU_POWER_PREF` variables.
pub async fn adapters() -> Vec<wgpu::Adapter> {
    // The process lists its adapters only once. NVIDIA's driver can hang when one thread destroys an instance
    // while another makes one, and wgpu panics if one thread lists OpenGL adapters while another uses them.
    static FOUND: LazyLock<Vec<wgpu::Adapter>> = LazyLock::new(|| pollster::block_on(find()));
    // A browser's adapter gives only one device, so there they are listed anew.
    let mut adapters = if cfg!(target_family = "wasm") { find().await } else { FOUND.clone() };

    // wgpu's own helper for this variable panics when nothing matches.
    let wanted = std::env::var("WGPU_ADAPTER_NAME").unwrap_or_default().to_lowercase();
    adapters.retain(|adapter| {
        let flags = adapter.get_downlevel_capabilities().flags;
        flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
            && adapter.get_info().name.to_lowercase().contains(&wanted)
    });

    let saves_power = wgpu::PowerPreference::from_env() == Some(wgpu::PowerPreference::LowPower);
    adapters.sort_by_cached_key(|adapter| {
        let info = adapter.get_info();
        let rank = match info.device_type {
            DeviceType::IntegratedGpu if saves_power => 0,
            DeviceType::DiscreteGpu => 1,
            DeviceType::IntegratedGpu => 2,
            DeviceType::VirtualGpu | DeviceType::Other => 3,
            DeviceType::Cpu => 4,
        };
        (rank, info.backend == wgpu::Backend::Gl)
    });
    adapters
}

async fn find() -> Vec<wgpu::Adapter> {
    // wgpu panics on making an instance if it was built without any backend.
    if wgpu::Instance::enabled_backend_features().is_empty() {
        return Vec::new();
    }
    let instance =
        wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapters = instance.enumerate_adapters(wgpu::Backends::all()).await;
    #[cfg(target_os = "linux")]
    super::nvidia::keep_driver_loaded();
    adapters
}

/// Gives the optional features that help, of those that the adapter has. Timestamps serve benchmarks, and a
/// GPU that shares the host's memory can decode straight from a mapped buffer.
pub(crate) fn helpful_features(adapter: &wgpu::Adapter) -> wgpu::Features {
    let mut features = wgpu::Features::TIMESTAMP_QUERY;
    if matches!(adapter.get_info().device_type, DeviceType::IntegratedGpu | DeviceType::Cpu) {
        features |= wgpu::Features::MAPPABLE_PRIMARY_BUFFERS;
    }
    adapter.features() & features
}

/// Opens the best adapter that gives a device.
pub(crate) async fn open(allow_software: bool) -> Result<(wgpu::Device, wgpu::Queue)> {
    // If none opens, the best adapter's failure is the one to report.
    let mut failure = None;
    for adapter in adapters().await {
        let info = adapter.get_info();
        if info.device_type == DeviceType::Cpu && !allow_software {
            failure.get_or_insert(format!(
                "no hardware GPU was found, only the software {}",
                info.name
            ));
            break;
        }
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("l3"),
            // Larger bindings mean fewer dispatches.
            required_limits: adapter.limits(),
            required_features: helpful_features(&adapter),
            ..Default::default()
        };
        match adapter.request_device(&descriptor).await {
            Ok(opened) => return Ok(opened),
            Err(error) => _ = failure.get_or_insert(format!("{} did not open: {error}", info.name)),
        }
    }
    Err(Error::gpu(failure.unwrap_or_else(|| match std::env::var("WGPU_ADAPTER_NAME") {
        Ok(name) => format!("no GPU adapter matches WGPU_ADAPTER_NAME={name}"),
        Err(_) => "no GPU adapter was found".into(),
    })))
}
