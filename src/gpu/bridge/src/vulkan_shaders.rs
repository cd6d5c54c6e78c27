//! Stands between wgpu and the driver while a pipeline is made: patches its SPIR-V, and requires
//! the subgroup size that it was generated for. wgpu has no setting for either.

use crate::matrices::MatrixUnits;
use crate::patch::{patch, Wishes};
use crate::vulkan_driver::Driver;
use ash::vk;
use std::cell::Cell;
use std::sync::{PoisonError, RwLock};

#[derive(Clone, Copy, Default)]
pub struct Settings {
    wishes: Wishes,
    subgroup_size: Option<u32>,
}

thread_local! {
    static SETTINGS: Cell<Settings> = Cell::default();
    // Of the latest module. For the others, the driver chooses the size.
    static USES_SUBGROUPS: Cell<bool> = const { Cell::new(false) };
}

impl Settings {
    pub fn of(adapter: &wgpu::Adapter) -> Self {
        let tile = MatrixUnits::of(adapter).and_then(|units| units.tile);
        Settings {
            wishes: Wishes {
                tile,
                rolled: false,
            },
            subgroup_size: Driver::of(adapter).and_then(|driver| driver.subgroup_size),
        }
    }

    /// Applies to the pipelines that this thread creates from now on.
    pub fn select(mut self, rolled: bool) {
        self.wishes.rolled = rolled;
        let _ = SETTINGS.try_with(|settings| settings.set(self));
    }

    fn selected() -> Self {
        SETTINGS.try_with(Cell::get).unwrap_or_default()
    }
}

type EntryPoints = (
    vk::PFN_vkCreateShaderModule,
    vk::PFN_vkCreateComputePipelines,
);
// The loader's, which serve every device.
static LOADERS: RwLock<Option<EntryPoints>> = RwLock::new(None);

fn loaders() -> Option<EntryPoints> {
    *LOADERS.read().unwrap_or_else(PoisonError::into_inner)
}

unsafe extern "system" fn create_module(
    device: vk::Device,
    request: *const vk::ShaderModuleCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::ShaderModule,
) -> vk::Result {
    let words = crate::array((*request).p_code, (*request).code_size / 4);
    // A panic must not leave this function.
    let patched = std::panic::catch_unwind(|| patch(words, Settings::selected().wishes));
    let (Ok(Some(patched)), Some((create, _))) = (patched, loaders()) else {
        return vk::Result::ERROR_OUT_OF_HOST_MEMORY;
    };
    USES_SUBGROUPS.set(patched.uses_subgroups);
    create(device, &(*request).code(&patched.words), allocator, out)
}

unsafe extern "system" fn create_pipelines(
    device: vk::Device,
    cache: vk::PipelineCache,
    count: u32,
    requests: *const vk::ComputePipelineCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Pipeline,
) -> vk::Result {
    let Some((_, create)) = loaders() else {
        return vk::Result::ERROR_INITIALIZATION_FAILED;
    };
    let size = (Settings::selected().subgroup_size).filter(|_| USES_SUBGROUPS.get());
    let (Some(size), 1) = (size, count) else {
        return create(device, cache, count, requests, allocator, out);
    };
    let mut required = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default()
        .required_subgroup_size(size);
    let stage = ((*requests).stage)
        .flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS)
        .push_next(&mut required);
    create(device, cache, 1, &(*requests).stage(stage), allocator, out)
}

pub fn intercept(functions: &mut ash::DeviceFnV1_0, loaders: &ash::DeviceFnV1_0) {
    *LOADERS.write().unwrap_or_else(PoisonError::into_inner) = Some((
        loaders.create_shader_module,
        loaders.create_compute_pipelines,
    ));
    functions.create_shader_module = create_module;
    functions.create_compute_pipelines = create_pipelines;
}
