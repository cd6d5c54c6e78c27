//! wgpu puts a barrier before every dispatch that writes. In a pass where some dispatches may
//! overlap, its barriers are dropped, and the other dispatches get one that covers all buffers.

use ash::vk;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{PoisonError, RwLock};

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    AsWgpuWishes,
    AfterAll,
    Overlapping,
}

thread_local! {
    // Of the dispatches that this thread has yet to encode.
    static ORDERS: RefCell<VecDeque<Order>> = RefCell::default();
}

type EntryPoints = (vk::PFN_vkCmdPipelineBarrier, vk::PFN_vkCmdDispatch);
// The loader's, which serve every device.
static LOADERS: RwLock<Option<EntryPoints>> = RwLock::new(None);

fn loaders() -> Option<EntryPoints> {
    *LOADERS.read().unwrap_or_else(PoisonError::into_inner)
}

/// `finish` must encode one dispatch for each of `orders`.
pub fn in_order<T>(orders: VecDeque<Order>, finish: impl FnOnce() -> T) -> T {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            let _ = ORDERS.try_with(RefCell::take);
        }
    }
    let _reset = Reset;
    let _ = ORDERS.try_with(|selected| selected.replace(orders));
    finish()
}

fn next_order(look: impl FnOnce(&mut VecDeque<Order>) -> Option<Order>) -> Order {
    let next = ORDERS.try_with(|orders| look(&mut orders.borrow_mut()));
    next.ok().flatten().unwrap_or(Order::AsWgpuWishes)
}

unsafe extern "system" fn barrier(
    commands: vk::CommandBuffer,
    from: vk::PipelineStageFlags,
    to: vk::PipelineStageFlags,
    flags: vk::DependencyFlags,
    memory_count: u32,
    memory: *const vk::MemoryBarrier,
    buffer_count: u32,
    buffers: *const vk::BufferMemoryBarrier,
    image_count: u32,
    images: *const vk::ImageMemoryBarrier,
) {
    let wanted = next_order(|orders| orders.front().copied()) == Order::AsWgpuWishes;
    if let Some((barrier, _)) = loaders().filter(|_| wanted) {
        barrier(
            commands,
            from,
            to,
            flags,
            memory_count,
            memory,
            buffer_count,
            buffers,
            image_count,
            images,
        );
    }
}

unsafe extern "system" fn dispatch(commands: vk::CommandBuffer, x: u32, y: u32, z: u32) {
    let Some((barrier, dispatch)) = loaders() else {
        return;
    };
    if next_order(VecDeque::pop_front) == Order::AfterAll {
        // Any wider, and NVIDIA's driver takes longer over it than overlapping saves.
        let stage = vk::PipelineStageFlags::COMPUTE_SHADER;
        let memory = vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::SHADER_WRITE)
            .dst_access_mask(vk::AccessFlags::SHADER_READ | vk::AccessFlags::SHADER_WRITE);
        let (flags, buffers, images) = (Default::default(), std::ptr::null(), std::ptr::null());
        barrier(
            commands, stage, stage, flags, 1, &memory, 0, buffers, 0, images,
        );
    }
    dispatch(commands, x, y, z);
}

pub fn intercept(functions: &mut ash::DeviceFnV1_0, loaders: &ash::DeviceFnV1_0) {
    *LOADERS.write().unwrap_or_else(PoisonError::into_inner) =
        Some((loaders.cmd_pipeline_barrier, loaders.cmd_dispatch));
    functions.cmd_pipeline_barrier = barrier;
    functions.cmd_dispatch = dispatch;
}
