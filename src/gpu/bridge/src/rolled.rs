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
        use_storage_input_output_16: false,
        ..Default::default()
    };
    let mut words = spv::write_vec(&module, &info, &options, None).ok()?;
    forbid_unrolling(&mut words);
    order_workgroup_memory(&mut words);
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

/// Where each instruction with this opcode starts.
#[cfg(not(target_vendor = "apple"))]
fn find(words: &[u32], opcode: u32) -> Vec<usize> {
    const HEADER_WORDS: usize = 5;
    std::iter::successors(Some(HEADER_WORDS), |&at| {
        Some(at + (words[at] >> 16) as usize).filter(|&next| next < words.len())
    })
    .filter(|&at| words[at] & 0xffff == opcode)
    .collect()
}

#[cfg(not(target_vendor = "apple"))]
fn forbid_unrolling(words: &mut [u32]) {
    const OP_LOOP_MERGE: u32 = 246;
    const DONT_UNROLL: u32 = 2;
    for at in find(words, OP_LOOP_MERGE) {
        words[at + 3] = DONT_UNROLL;
    }
}

/// naga's subgroup barriers name no memory that Vulkan knows. Ours guard workgroup memory.
#[cfg(not(target_vendor = "apple"))]
fn order_workgroup_memory(words: &mut [u32]) {
    const OP_CONSTANT: u32 = 43;
    const OP_CONTROL_BARRIER: u32 = 224;
    const OF_SUBGROUP: u32 = 0x88;
    const OF_WORKGROUP: u32 = 0x108;
    let constants = find(words, OP_CONSTANT);
    let barriers = find(words, OP_CONTROL_BARRIER);
    let used_semantics = |value| {
        let ids = constants.iter().filter(|&&at| words[at + 3] == value);
        ids.map(|&at| words[at + 2])
            .find(|&id| barriers.iter().any(|&at| words[at + 3] == id))
    };
    if let Some((wrong, right)) = used_semantics(OF_SUBGROUP).zip(used_semantics(OF_WORKGROUP)) {
        for at in barriers {
            if words[at + 3] == wrong {
                words[at + 3] = right;
            }
        }
    }
}
