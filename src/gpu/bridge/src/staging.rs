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
pub use hook::intercept;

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

    /// Makes a device's buffers follow the selected `Place`.
    pub fn intercept(functions: &mut ash::DeviceFnV1_0, loaders: &ash::DeviceFnV1_0) {
        *ASK_DRIVER.write().unwrap_or_else(PoisonError::into_inner) =
            Some(loaders.get_buffer_memory_requirements);
        functions.get_buffer_memory_requirements = requirements;
    }
}
