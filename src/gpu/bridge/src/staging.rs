//! Keeps staging buffers out of the GPU's memory.
//!
//! wgpu puts them there whenever the host can map it, in blocks that it never frees, and has no
//! setting for that. So the driver's list of the memory types that suit a buffer is shortened.

use std::cell::Cell;

thread_local! {
    static HIDDEN_TYPES: Cell<u32> = const { Cell::new(0) };
}

/// Where staging goes. The default is wherever wgpu prefers.
#[derive(Clone, Copy, Default)]
pub struct Place {
    hidden_types: u32,
}

impl Place {
    /// Applies to the buffers that this thread creates from now on.
    pub fn select(self) {
        let _ = HIDDEN_TYPES.try_with(|hidden| hidden.set(self.hidden_types));
    }
}

#[cfg(not(target_vendor = "apple"))]
pub use hook::steerable;

#[cfg(not(target_vendor = "apple"))]
mod hook {
    use super::{Place, HIDDEN_TYPES};
    use ash::vk;
    use std::cell::Cell;
    use std::sync::{PoisonError, RwLock};

    // The loader's entry point, which serves every device.
    static ASK_DRIVER: RwLock<Option<vk::PFN_vkGetBufferMemoryRequirements>> = RwLock::new(None);

    impl Place {
        pub fn outside(hidden_types: u32) -> Self {
            Place { hidden_types }
        }
    }

    unsafe extern "system" fn requirements(
        device: vk::Device,
        buffer: vk::Buffer,
        out: *mut vk::MemoryRequirements,
    ) {
        if let Some(ask) = *ASK_DRIVER.read().unwrap_or_else(PoisonError::into_inner) {
            ask(device, buffer, out);
        }
        (*out).memory_type_bits &= !HIDDEN_TYPES.try_with(Cell::get).unwrap_or(0);
    }

    /// The same device, with buffers that follow the selected `Place`.
    pub unsafe fn steerable(
        instance: &wgpu::hal::vulkan::InstanceShared,
        device: &ash::Device,
    ) -> Option<ash::Device> {
        let loaders = ash::DeviceFnV1_0::load(|name| {
            let handle = instance.raw_instance().handle();
            std::mem::transmute(
                instance
                    .entry()
                    .get_instance_proc_addr(handle, name.as_ptr()),
            )
        });
        *ASK_DRIVER.write().ok()? = Some(loaders.get_buffer_memory_requirements);
        Some(ash::Device::from_parts_1_3(
            device.handle(),
            ash::DeviceFnV1_0 {
                get_buffer_memory_requirements: requirements,
                ..device.fp_v1_0().clone()
            },
            device.fp_v1_1().clone(),
            device.fp_v1_2().clone(),
            device.fp_v1_3().clone(),
        ))
    }
}
