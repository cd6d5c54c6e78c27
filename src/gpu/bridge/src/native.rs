//! What WebGPU does not say about an adapter, asked of the API beneath it.

#[derive(Default)]
pub struct NativeInfo {
    pub luid: u64,
    pub memory_bytes: u64,
    pub compute_units: u32,
}

pub fn describe(adapter: &wgpu::Adapter) -> NativeInfo {
    match adapter.get_info().backend {
        #[cfg(not(target_vendor = "apple"))]
        wgpu::Backend::Vulkan => unsafe { describe_vulkan(adapter) },
        #[cfg(windows)]
        wgpu::Backend::Dx12 => unsafe { describe_dx12(adapter) },
        _ => None::<NativeInfo>,
    }
    .unwrap_or_default()
}

#[cfg(not(target_vendor = "apple"))]
unsafe fn describe_vulkan(adapter: &wgpu::Adapter) -> Option<NativeInfo> {
    use ash::vk;
    let adapter = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
    let (shared, device) = (adapter.shared_instance(), adapter.raw_physical_device());
    let instance = shared.raw_instance();

    let mut ids = vk::PhysicalDeviceIDProperties::default();
    let version = instance.get_physical_device_properties(device).api_version;
    let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
    let mut amd = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
    if version.min(shared.instance_api_version()) >= vk::API_VERSION_1_1 {
        let offers = |name| {
            adapter
                .physical_device_capabilities()
                .supports_extension(name)
        };
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut ids);
        if offers(vk::NV_SHADER_SM_BUILTINS_NAME) {
            properties = properties.push_next(&mut nvidia);
        }
        if offers(vk::AMD_SHADER_CORE_PROPERTIES2_NAME) {
            properties = properties.push_next(&mut amd);
        }
        instance.get_physical_device_properties2(device, &mut properties);
    }
    let luid = (ids.device_luid_valid == vk::TRUE).then_some(u64::from_le_bytes(ids.device_luid));

    let memory = instance.get_physical_device_memory_properties(device);
    let heaps = memory.memory_heaps_as_slice().iter();
    let local = heaps.filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    Some(NativeInfo {
        luid: luid.unwrap_or(0),
        memory_bytes: local.map(|heap| heap.size).max().unwrap_or(0),
        compute_units: nvidia.shader_sm_count.max(amd.active_compute_unit_count),
    })
}

#[cfg(windows)]
unsafe fn describe_dx12(adapter: &wgpu::Adapter) -> Option<NativeInfo> {
    let adapter = adapter.as_hal::<wgpu::hal::api::Dx12>()?;
    let description = adapter.raw_adapter().GetDesc2().ok()?;
    let luid = description.AdapterLuid;
    Some(NativeInfo {
        luid: (u64::from(luid.HighPart as u32) << 32) | u64::from(luid.LowPart),
        memory_bytes: description.DedicatedVideoMemory as u64,
        compute_units: 0,
    })
}
