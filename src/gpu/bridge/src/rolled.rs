//! Shaders whose loops the driver must not unroll. WGSL cannot say that, but SPIR-V can.

#[cfg(target_vendor = "apple")]
pub unsafe fn create_module(_: &wgpu::Device, _: &str) -> Option<wgpu::ShaderModule> {
    None
}

/// A module without run-time checks. Gives nothing where the usual route must serve, which is also
/// the one that explains an error.
#[cfg(not(target_vendor = "apple"))]
pub unsafe fn create_module(gpu: &wgpu::Device, wgsl: &str) -> Option<wgpu::ShaderModule> {
    use wgpu::naga::{back::spv, front, valid, AddressSpace};

    let version = {
        let device = gpu.as_hal::<wgpu::hal::api::Vulkan>()?;
        let shared = device.shared_instance();
        let properties = shared
            .raw_instance()
            .get_physical_device_properties(device.raw_physical_device());
        properties.api_version.min(shared.instance_api_version())
    };
    let offered = gpu.features().contains(wgpu::Features::PASSTHROUGH_SHADERS);
    if !offered || version < ash::vk::API_VERSION_1_3 {
        return None;
    }
    let module = front::wgsl::parse_str(wgsl).ok()?;
    let info = valid::Validator::new(valid::ValidationFlags::all(), valid::Capabilities::all())
        .validate(&module)
        .ok()?;
    // This route skips wgpu's check of the limits, and a shader beyond them can hang the GPU.
    let [x, y, z] = module.entry_points.first()?.workgroup_size;
    let shared_bytes: u32 = (module.global_variables.iter())
        .filter(|(_, variable)| variable.space == AddressSpace::WorkGroup)
        .map(|(_, variable)| module.types[variable.ty].inner.size(module.to_ctx()))
        .map(|bytes| bytes.next_multiple_of(16))
        .sum();
    let limits = gpu.limits();
    if shared_bytes > limits.max_compute_workgroup_storage_size
        || x * y * z > limits.max_compute_invocations_per_workgroup
    {
        return None;
    }
    let options = spv::Options {
        lang_version: (1, 6),
        flags: spv::WriterFlags::empty(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    let mut words = spv::write_vec(&module, &info, &options, None).ok()?;
    forbid_unrolling(&mut words);
    let entry_point = wgpu::PassthroughShaderEntryPoint {
        name: "main".into(),
        workgroup_size: (x, y, z),
    };
    let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
        spirv: Some(words.into()),
        entry_points: vec![entry_point].into(),
        ..Default::default()
    };
    Some(gpu.create_shader_module_passthrough(descriptor))
}

#[cfg(not(target_vendor = "apple"))]
fn forbid_unrolling(words: &mut [u32]) {
    const HEADER_WORDS: usize = 5;
    const OP_LOOP_MERGE: u32 = 246;
    const DONT_UNROLL: u32 = 2;
    let mut at = HEADER_WORDS;
    while at < words.len() {
        if words[at] & 0xffff == OP_LOOP_MERGE {
            words[at + 3] = DONT_UNROLL;
        }
        at += (words[at] >> 16) as usize;
    }
}
