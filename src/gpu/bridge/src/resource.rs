//! Buffers, pipelines and bind groups.

use crate::device::Device;
use crate::failure::{attempt, check, Failure, Status};
use crate::{array, give, release, staging};
use std::ffi::c_void;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use wgpu::BufferUsages;

const MAP_PENDING: u32 = 0;
const MAP_DONE: u32 = 1;
const MAP_FAILED: u32 = 2;

// Nothing overlaps a write through the queue, so a long one should cross the bus as it is made.
const LONG_WRITE_BYTES: usize = 128 << 10;

enum View {
    Read(wgpu::BufferView),
    Write(wgpu::BufferViewMut),
}

pub struct Buffer {
    pub buffer: wgpu::Buffer,
    map_state: Arc<AtomicU32>,
    view: Mutex<Option<View>>,
}

pub struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

#[repr(C)]
pub struct Binding {
    buffer: *const Buffer,
    offset: u64,
    size: u64,
}

#[no_mangle]
pub unsafe extern "C" fn fb_buffer_create(
    device: &Device,
    size: u64,
    kind: u32,
    out: *mut *mut Buffer,
) -> Status {
    device.call(|| {
        let copies = BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let usage = match kind {
            0 => copies | BufferUsages::STORAGE | BufferUsages::UNIFORM,
            1 => BufferUsages::COPY_DST | BufferUsages::MAP_READ,
            2 => BufferUsages::COPY_SRC | BufferUsages::MAP_WRITE,
            _ => copies | BufferUsages::QUERY_RESOLVE,
        };
        let mapped_at_creation = usage.contains(BufferUsages::MAP_WRITE);
        let buffer = device.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation,
        });
        check()?;
        let created = Buffer {
            buffer,
            map_state: Arc::new(AtomicU32::new(if mapped_at_creation {
                MAP_DONE
            } else {
                MAP_PENDING
            })),
            view: Mutex::default(),
        };
        give(out, created);
        Ok(())
    })
}

#[no_mangle]
pub unsafe extern "C" fn fb_buffer_release(buffer: *mut Buffer) {
    // Cached bind groups may still refer to it; destroying returns the memory regardless.
    let _ = attempt(|| {
        (*buffer).view.lock()?.take();
        (*buffer).buffer.destroy();
        Ok(())
    });
    release(buffer);
}

#[no_mangle]
pub unsafe extern "C" fn fb_buffer_write(
    device: &Device,
    buffer: &Buffer,
    offset: u64,
    data: *const u8,
    size: usize,
) -> Status {
    device.call(|| {
        if size >= LONG_WRITE_BYTES {
            staging::Place::default().select();
        }
        let bytes = array(data, size);
        device.queue.write_buffer(&buffer.buffer, offset, bytes);
        Ok(())
    })
}

fn writable(buffer: &Buffer) -> bool {
    buffer.buffer.usage().contains(BufferUsages::MAP_WRITE)
}

#[no_mangle]
pub extern "C" fn fb_buffer_map(device: &Device, buffer: &Buffer) -> Status {
    device.call(|| {
        let state = Arc::clone(&buffer.map_state);
        state.store(MAP_PENDING, Ordering::Release);
        let mode = if writable(buffer) {
            wgpu::MapMode::Write
        } else {
            wgpu::MapMode::Read
        };
        buffer.buffer.map_async(mode, .., move |result| {
            let outcome = if result.is_ok() { MAP_DONE } else { MAP_FAILED };
            state.store(outcome, Ordering::Release);
        });
        Ok(())
    })
}

#[no_mangle]
pub extern "C" fn fb_buffer_mapped(device: &Device, buffer: &Buffer, out: &mut *mut u8) -> Status {
    *out = std::ptr::null_mut();
    device.call(|| {
        match buffer.map_state.load(Ordering::Acquire) {
            MAP_PENDING => return Ok(()),
            MAP_DONE => {}
            _ => return Err(Failure(Status::Failed, "mapping a buffer failed".into())),
        }
        let mut slot = buffer.view.lock()?;
        let view = match slot.take() {
            Some(view) => view,
            None if writable(buffer) => View::Write(buffer.buffer.get_mapped_range_mut(..)?),
            None => View::Read(buffer.buffer.get_mapped_range(..)?),
        };
        *out = match slot.insert(view) {
            View::Read(view) => view.as_ptr().cast_mut(),
            View::Write(view) => view.slice(..).as_raw_element_ptr().as_ptr(),
        };
        Ok(())
    })
}

#[no_mangle]
pub extern "C" fn fb_buffer_unmap(device: &Device, buffer: &Buffer) -> Status {
    device.call(|| {
        buffer.view.lock()?.take();
        buffer.buffer.unmap();
        Ok(())
    })
}

fn layout_entry((binding, access): (usize, &u8)) -> wgpu::BindGroupLayoutEntry {
    let ty = match access {
        0 => wgpu::BufferBindingType::Storage { read_only: true },
        1 => wgpu::BufferBindingType::Storage { read_only: false },
        _ => wgpu::BufferBindingType::Uniform,
    };
    wgpu::BindGroupLayoutEntry {
        binding: binding as u32,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    }
}

#[repr(C)]
pub struct PipelineSource {
    wgsl: *const u8,
    wgsl_size: usize,
    accesses: *const u8,
    binding_count: usize,
    immediate_bytes: u32,
    checked: u32,
    rolled: u32,
    compiled: *const u8,
    compiled_size: usize,
    keep_compiled: Option<unsafe extern "C" fn(*mut c_void, *const u8, usize)>,
    keeper: *mut c_void,
}

impl PipelineSource {
    unsafe fn keep(&self, entry: Option<Vec<u8>>) {
        if let Some((keep, bytes)) = self.keep_compiled.zip(entry) {
            keep(self.keeper, bytes.as_ptr(), bytes.len());
        }
    }
}

unsafe fn cache_for(gpu: &wgpu::Device, source: &PipelineSource) -> Option<wgpu::PipelineCache> {
    let offered = gpu.features().contains(wgpu::Features::PIPELINE_CACHE);
    (offered && source.keep_compiled.is_some()).then(|| {
        gpu.create_pipeline_cache(&wgpu::PipelineCacheDescriptor {
            label: None,
            data: (source.compiled_size > 0).then(|| array(source.compiled, source.compiled_size)),
            fallback: true,
        })
    })
}

unsafe fn create_pipeline(
    gpu: &wgpu::Device,
    source: &PipelineSource,
    module: &wgpu::ShaderModule,
    cache: Option<&wgpu::PipelineCache>,
) -> Result<Pipeline, Failure> {
    let accesses = array(source.accesses, source.binding_count).iter();
    let entries: Vec<_> = accesses.enumerate().map(layout_entry).collect();
    let layout = gpu.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    });
    let pipeline_layout = gpu.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label: None,
        bind_group_layouts: &[Some(&layout)],
        immediate_size: source.immediate_bytes,
    });
    let pipeline = gpu.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&pipeline_layout),
        module,
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache,
    });
    check()?;
    Ok(Pipeline { pipeline, layout })
}

#[no_mangle]
pub unsafe extern "C" fn fb_pipeline_create(
    device: &Device,
    source: &PipelineSource,
    out: *mut *mut Pipeline,
) -> Status {
    device.call(|| {
        let gpu = &device.device;
        let wgsl = std::str::from_utf8(array(source.wgsl, source.wgsl_size))?;
        #[cfg(windows)]
        if let Some(compiler) = &device.direct3d {
            let shader = crate::direct3d::Shader {
                wgsl,
                accesses: array(source.accesses, source.binding_count),
                has_immediates: source.immediate_bytes > 0,
                checked: source.checked != 0,
            };
            let cached = array(source.compiled, source.compiled_size);
            let build = |module: &_| create_pipeline(gpu, source, module, None);
            let (pipeline, entry) = compiler.with_module(gpu, &shader, cached, build)?;
            source.keep(entry);
            give(out, pipeline);
            return Ok(());
        }
        let descriptor = wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(wgsl.into()),
        };
        let mut checks = wgpu::ShaderRuntimeChecks::all(source.checked != 0);
        checks.force_loop_bounding = false;
        #[cfg(not(target_vendor = "apple"))]
        device.vulkan_shaders.select(source.rolled != 0);
        let module = gpu.create_shader_module_trusted(descriptor, checks);
        if let Err(Failure(status, mut text)) = check() {
            for message in pollster::block_on(module.get_compilation_info()).messages {
                text = format!("{text}\n{}", message.message);
            }
            return Err(Failure(status, text));
        }
        let cache = cache_for(gpu, source);
        let pipeline = create_pipeline(gpu, source, &module, cache.as_ref())?;
        // The driver adds to an entry that it could not use, which changes its size.
        let entry = cache.and_then(|cache| cache.get_data());
        source.keep(entry.filter(|bytes| bytes.len() != source.compiled_size));
        give(out, pipeline);
        Ok(())
    })
}

#[no_mangle]
pub unsafe extern "C" fn fb_pipeline_release(pipeline: *mut Pipeline) {
    release(pipeline);
}

#[no_mangle]
pub unsafe extern "C" fn fb_bind_group_create(
    device: &Device,
    pipeline: &Pipeline,
    bindings: *const Binding,
    count: usize,
    out: *mut *mut wgpu::BindGroup,
) -> Status {
    device.call(|| {
        let entry = |(index, binding): (usize, &Binding)| wgpu::BindGroupEntry {
            binding: index as u32,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer: &(*binding.buffer).buffer,
                offset: binding.offset,
                size: NonZeroU64::new(binding.size),
            }),
        };
        let entries: Vec<_> = array(bindings, count)
            .iter()
            .enumerate()
            .map(entry)
            .collect();
        let group = device.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.layout,
            entries: &entries,
        });
        check()?;
        give(out, group);
        Ok(())
    })
}

#[no_mangle]
pub unsafe extern "C" fn fb_bind_group_release(group: *mut wgpu::BindGroup) {
    release(group);
}
