//! What a Vulkan driver can do for our kernels, beyond what wgpu says of it.

use ash::vk;
use std::ffi::CStr;
use wgpu::{hal::api::Vulkan, Adapter};

const AMD: u32 = 0x1002;
const INTEL: u32 = 0x8086;
pub const NVIDIA: u32 = 0x10de;
/// The most threads in a workgroup whose kernel uses subgroups.
const MOST_THREADS: u32 = 512;

pub const BFLOAT16_EXTENSION: &CStr = c"VK_KHR_shader_bfloat16";

/// VkPhysicalDeviceShaderBfloat16FeaturesKHR, which ash does not have.
#[repr(C)]
pub struct Bfloat16Features {
    header: vk::BaseOutStructure<'static>,
    as_type: vk::Bool32,
    in_dot_products: vk::Bool32,
    in_matrices: vk::Bool32,
}

unsafe impl vk::ExtendsDeviceCreateInfo for Bfloat16Features {}
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Bfloat16Features {}

impl Bfloat16Features {
    pub fn for_matrices(wanted: bool) -> Self {
        Bfloat16Features {
            header: vk::BaseOutStructure {
                s_type: vk::StructureType::from_raw(1_000_141_000),
                ..Default::default()
            },
            as_type: wanted.into(),
            in_dot_products: vk::FALSE,
            in_matrices: wanted.into(),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Driver {
    /// What to require of a device that has subgroups of several sizes, if it lets us.
    pub subgroup_size: Option<u32>,
    /// Some drivers offer matrices on any GPU, and work them out slower than our plain kernels do.
    pub has_matrix_units: bool,
    /// Whether its matrix units take bfloat16.
    pub has_bfloat16: bool,
    /// wgpu offers no f16 then, though our kernels have none there.
    pub lacks_only_halves_in_uniforms: bool,
}

impl Driver {
    /// Nothing for an adapter of another back end.
    pub fn of(adapter: &Adapter) -> Option<Self> {
        unsafe {
            adapter
                .as_hal::<Vulkan>()
                .map(|adapter| Self::ask(&adapter))
        }
    }

    unsafe fn ask(adapter: &wgpu::hal::vulkan::Adapter) -> Self {
        let (shared, gpu) = (adapter.shared_instance(), adapter.raw_physical_device());
        let capabilities = adapter.physical_device_capabilities();
        let basics = capabilities.properties();
        let version = basics.api_version.min(shared.instance_api_version());
        if version < vk::API_VERSION_1_2 {
            return Self::default();
        }
        let offers = |name| version >= vk::API_VERSION_1_3 || capabilities.supports_extension(name);

        let mut storage = vk::PhysicalDevice16BitStorageFeatures::default();
        let mut arithmetic = vk::PhysicalDeviceShaderFloat16Int8Features::default();
        let mut control = vk::PhysicalDeviceSubgroupSizeControlFeatures::default();
        let mut brain = Bfloat16Features::for_matrices(false);
        let mut features = (vk::PhysicalDeviceFeatures2::default().push_next(&mut storage))
            .push_next(&mut arithmetic);
        let mut maker = vk::PhysicalDeviceDriverProperties::default();
        let mut sizes = vk::PhysicalDeviceSubgroupSizeControlProperties::default();
        let mut dots = vk::PhysicalDeviceShaderIntegerDotProductProperties::default();
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut maker);
        if offers(vk::EXT_SUBGROUP_SIZE_CONTROL_NAME) {
            features = features.push_next(&mut control);
            properties = properties.push_next(&mut sizes);
        }
        if offers(vk::KHR_SHADER_INTEGER_DOT_PRODUCT_NAME) {
            properties = properties.push_next(&mut dots);
        }
        if basics.vendor_id == NVIDIA && capabilities.supports_extension(BFLOAT16_EXTENSION) {
            features = features.push_next(&mut brain);
        }
        let instance = shared.raw_instance();
        instance.get_physical_device_features2(gpu, &mut features);
        instance.get_physical_device_properties2(gpu, &mut properties);

        // A thread of Intel's has half as many registers in a subgroup of 32.
        let preferred: u32 = if basics.vendor_id == INTEL { 16 } else { 32 };
        let size = preferred
            .max(sizes.min_subgroup_size)
            .min(sizes.max_subgroup_size);
        let can_require = sizes.min_subgroup_size < sizes.max_subgroup_size
            && control.subgroup_size_control == vk::TRUE
            && control.compute_full_subgroups == vk::TRUE
            && (sizes.required_subgroup_size_stages).contains(vk::ShaderStageFlags::COMPUTE)
            && sizes.max_compute_workgroup_subgroups >= MOST_THREADS / size.max(1);
        Driver {
            subgroup_size: can_require.then_some(size),
            has_matrix_units: match basics.vendor_id {
                NVIDIA => true,
                // Mesa offers only real ones. They came with this instruction, in RDNA 3.
                AMD => {
                    maker.driver_id == vk::DriverId::MESA_RADV
                        || dots.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated
                            == vk::TRUE
                }
                // From Xe2 on, which has no subgroups of 8.
                INTEL => sizes.min_subgroup_size >= 16,
                // Software has them so that the kernels can be tested.
                _ => basics.device_type == vk::PhysicalDeviceType::CPU,
            },
            has_bfloat16: brain.in_matrices == vk::TRUE,
            lacks_only_halves_in_uniforms: arithmetic.shader_float16 == vk::TRUE
                && storage.storage_buffer16_bit_access == vk::TRUE
                && storage.uniform_and_storage_buffer16_bit_access == vk::FALSE,
        }
    }

    /// Corrects the features that wgpu asks for as it opens the device.
    pub unsafe fn amend(self, request: &mut vk::DeviceCreateInfo) {
        let mut next = request.p_next.cast_mut().cast::<vk::BaseOutStructure>();
        while !next.is_null() {
            match (*next).s_type {
                vk::StructureType::PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES => {
                    let storage = next.cast::<vk::PhysicalDevice16BitStorageFeatures>();
                    (*storage).uniform_and_storage_buffer16_bit_access = vk::FALSE;
                }
                vk::StructureType::PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES => {
                    let control = next.cast::<vk::PhysicalDeviceSubgroupSizeControlFeatures>();
                    (*control).compute_full_subgroups = self.subgroup_size.is_some().into();
                }
                _ => {}
            }
            next = (*next).p_next;
        }
    }
}

/// The same adapters, with f16 for those that have as much of it as our kernels use.
pub fn with_usable_halves(instance: &wgpu::Instance, adapters: Vec<Adapter>) -> Vec<Adapter> {
    let widened = |adapter: &Adapter| unsafe {
        Driver::of(adapter).filter(|driver| driver.lacks_only_halves_in_uniforms)?;
        let gpu = adapter.as_hal::<Vulkan>()?.raw_physical_device();
        let mut exposed = instance.as_hal::<Vulkan>()?.expose_adapter(gpu)?;
        exposed.features |= wgpu::Features::SHADER_F16;
        Some(instance.create_adapter_from_hal(exposed))
    };
    let widen = |adapter| widened(&adapter).unwrap_or(adapter);
    adapters.into_iter().map(widen).collect()
}
