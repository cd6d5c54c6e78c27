//! The instance and its adapters.

use crate::failure::{attempt, report, Status};
use crate::matrices::MatrixUnits;
use crate::{copy_text, give, native, release};
use wgpu::{Backends, Features};

pub struct Instance {
    pub adapters: Vec<wgpu::Adapter>,
    #[cfg(windows)]
    pub direct3d: crate::direct3d::Toolset,
}

#[repr(C)]
pub struct AdapterInfo {
    name: [u8; 256],
    driver: [u8; 256],
    backend: [u8; 16],
    shader_compiler: [u8; 32],
    pci_address: [u8; 32],
    luid: u64,
    memory_bytes: u64,
    max_buffer_bytes: u64,
    max_binding_bytes: u64,
    vendor_id: u32,
    device_id: u32,
    kind: u32,
    f16: u32,
    i64: u32,
    timestamps: u32,
    subgroup_min: u32,
    subgroup_max: u32,
    matrix_tile: u32,
    whole_matrices: u32,
    bfloat16_matrices: u32,
    max_storage_buffers: u32,
    max_workgroup_bytes: u32,
    max_workgroup_threads: u32,
    max_immediate_bytes: u32,
    compute_units: u32,
    float_atomics: u32,
}

pub fn list_adapters(backends: Backends, options: wgpu::BackendOptions) -> Vec<wgpu::Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.backends = backends;
    descriptor.backend_options = options;
    descriptor.flags = wgpu::InstanceFlags::DISCARD_HAL_LABELS;
    let instance = wgpu::Instance::new(descriptor);
    let adapters = pollster::block_on(instance.enumerate_adapters(backends));
    #[cfg(not(target_vendor = "apple"))]
    let adapters = crate::vulkan_driver::with_usable_halves(&instance, adapters);
    adapters
}

#[no_mangle]
pub unsafe extern "C" fn fb_instance_create(out: *mut *mut Instance, count: *mut u32) -> Status {
    // Panics become statuses, so they must not also print. The hook is private to this library.
    std::panic::set_hook(Box::new(|_| {}));
    report(attempt(|| {
        let adapters = list_adapters(Backends::VULKAN | Backends::METAL, Default::default());
        #[cfg(windows)]
        let (adapters, direct3d) = {
            let (more, toolset) = crate::direct3d::adapters();
            ([adapters, more].concat(), toolset)
        };
        *count = adapters.len() as u32;
        let instance = Instance {
            adapters,
            #[cfg(windows)]
            direct3d,
        };
        give(out, instance);
        Ok(())
    }))
}

#[no_mangle]
pub unsafe extern "C" fn fb_instance_release(instance: *mut Instance) {
    release(instance);
}

#[no_mangle]
pub unsafe extern "C" fn fb_adapter_info(
    instance: &Instance,
    index: u32,
    out: &mut AdapterInfo,
) -> Status {
    report(attempt(|| {
        let adapter = &instance.adapters[index as usize];
        let (info, limits) = (adapter.get_info(), adapter.limits());
        let has = |feature| u32::from(adapter.features().contains(feature));
        copy_text(&mut out.name, &info.name);
        let driver = format!("{} {}", info.driver, info.driver_info);
        copy_text(&mut out.driver, driver.trim());
        copy_text(&mut out.backend, info.backend.to_str());
        #[cfg(windows)]
        if info.backend == wgpu::Backend::Dx12 {
            copy_text(&mut out.shader_compiler, &instance.direct3d.name());
        }
        copy_text(&mut out.pci_address, &info.device_pci_bus_id);
        let native = native::describe(adapter);
        out.luid = native.luid;
        out.memory_bytes = native.memory_bytes;
        out.compute_units = native.compute_units;
        out.max_buffer_bytes = limits.max_buffer_size;
        out.max_binding_bytes = limits.max_storage_buffer_binding_size;
        out.vendor_id = info.vendor;
        out.device_id = info.device;
        out.kind = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => 0,
            wgpu::DeviceType::IntegratedGpu => 1,
            wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => 2,
            wgpu::DeviceType::Cpu => 3,
        };
        out.f16 = has(Features::SHADER_F16);
        out.i64 = has(Features::SHADER_INT64);
        out.float_atomics = has(Features::SHADER_FLOAT32_ATOMIC);
        out.timestamps = has(Features::TIMESTAMP_QUERY);
        out.subgroup_min = has(Features::SUBGROUP) * info.subgroup_min_size;
        out.subgroup_max = has(Features::SUBGROUP) * info.subgroup_max_size;
        #[cfg(not(target_vendor = "apple"))]
        if let Some(driver) = crate::vulkan_driver::Driver::of(adapter) {
            out.bfloat16_matrices = driver.has_bfloat16.into();
            if let Some(size) = driver.subgroup_size {
                out.subgroup_min = has(Features::SUBGROUP) * size;
                out.subgroup_max = out.subgroup_min;
            }
        }
        let units = MatrixUnits::of(adapter);
        out.matrix_tile = units.map_or(0, |units| units.edge);
        out.whole_matrices = units.is_some_and(|units| units.tile.is_none()).into();
        out.max_storage_buffers = limits.max_storage_buffers_per_shader_stage;
        out.max_workgroup_bytes = limits.max_compute_workgroup_storage_size;
        out.max_workgroup_threads = limits.max_compute_invocations_per_workgroup;
        out.max_immediate_bytes = has(Features::IMMEDIATES) * limits.max_immediate_size;
        Ok(())
    }))
}
