//! Opens a Vulkan device with features, a queue and a place for staging that wgpu would not choose.

use crate::failure::{Failure, Status};
use crate::vulkan_driver::{Bfloat16Features, Driver, BFLOAT16_EXTENSION, NVIDIA};
use crate::{staging, vulkan_barriers, vulkan_shaders};
use ash::vk;
use wgpu::hal::{api::Vulkan, vulkan::InstanceShared, OpenDevice};

#[derive(Default)]
struct Choices {
    queue_family: u32,
    mapped_gpu_memory: u32, // a bit for each memory type
}

/// Other vendors keep wgpu's choices, since these were measured only on NVIDIA's cards.
unsafe fn choose(instance: &ash::Instance, gpu: vk::PhysicalDevice) -> Choices {
    let properties = instance.get_physical_device_properties(gpu);
    if properties.vendor_id != NVIDIA
        || properties.device_type != vk::PhysicalDeviceType::DISCRETE_GPU
    {
        return Choices::default();
    }
    // The graphics queue leaves a compute unit half as much workgroup memory.
    let families = instance.get_physical_device_queue_family_properties(gpu);
    let only_computes = |family: &vk::QueueFamilyProperties| {
        family.queue_flags & (vk::QueueFlags::COMPUTE | vk::QueueFlags::GRAPHICS)
            == vk::QueueFlags::COMPUTE
            && family.timestamp_valid_bits == families[0].timestamp_valid_bits
    };
    let memory = instance.get_physical_device_memory_properties(gpu);
    let mapped = vk::MemoryPropertyFlags::DEVICE_LOCAL | vk::MemoryPropertyFlags::HOST_VISIBLE;
    Choices {
        queue_family: families.iter().position(only_computes).unwrap_or(0) as u32,
        mapped_gpu_memory: (memory.memory_types_as_slice().iter().enumerate())
            .filter(|(_, kind)| kind.property_flags.contains(mapped))
            .map(|(index, _)| 1 << index)
            .sum(),
    }
}

/// The same device, with some of wgpu's calls to it passing through our own functions.
unsafe fn intercepted(instance: &InstanceShared, device: &ash::Device) -> ash::Device {
    let handle = instance.raw_instance().handle();
    let loaders = ash::DeviceFnV1_0::load(|name| {
        std::mem::transmute((instance.entry()).get_instance_proc_addr(handle, name.as_ptr()))
    });
    let mut functions = device.fp_v1_0().clone();
    staging::intercept(&mut functions, &loaders);
    vulkan_barriers::intercept(&mut functions, &loaders);
    vulkan_shaders::intercept(&mut functions, &loaders);
    ash::Device::from_parts_1_3(
        device.handle(),
        functions,
        device.fp_v1_1().clone(),
        device.fp_v1_2().clone(),
        device.fp_v1_3().clone(),
    )
}

fn refusal(result: vk::Result) -> Failure {
    let status = match result {
        vk::Result::ERROR_OUT_OF_HOST_MEMORY | vk::Result::ERROR_OUT_OF_DEVICE_MEMORY => {
            Status::OutOfMemory
        }
        _ => Status::Failed,
    };
    Failure(status, format!("the driver answered {result:?}"))
}

/// Gives nothing for an adapter of another back end.
pub unsafe fn open(
    adapter: &wgpu::Adapter,
    wanted: &wgpu::DeviceDescriptor,
) -> Result<Option<(OpenDevice<Vulkan>, staging::Place)>, Failure> {
    let Some((driver, adapter)) = Driver::of(adapter).zip(adapter.as_hal::<Vulkan>()) else {
        return Ok(None);
    };
    let (shared, gpu) = (adapter.shared_instance(), adapter.raw_physical_device());
    let choices = choose(shared.raw_instance(), gpu);

    let extensions = adapter.required_device_extensions(wanted.required_features);
    let mut names: Vec<_> = extensions.iter().map(|name| name.as_ptr()).collect();
    names.extend(driver.has_bfloat16.then_some(BFLOAT16_EXTENSION.as_ptr()));
    let mut brain = Bfloat16Features::for_matrices(true);
    let queues = [vk::DeviceQueueCreateInfo::default()
        .queue_family_index(choices.queue_family)
        .queue_priorities(&[1.0])];
    let mut features = adapter.physical_device_features(&extensions, wanted.required_features);
    let mut request = features.add_to_device_create(
        vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&names),
    );
    if driver.has_bfloat16 {
        request = request.push_next(&mut brain);
    }
    driver.amend(&mut request);
    let device = shared.raw_instance().create_device(gpu, &request, None);
    let opened = adapter.device_from_raw(
        intercepted(shared, &device.map_err(refusal)?),
        None,
        &extensions,
        wanted.required_features,
        &wanted.required_limits,
        &wanted.memory_hints,
        choices.queue_family,
        0,
    )?;
    let staging = staging::Place::outside(choices.mapped_gpu_memory);
    Ok(Some((opened, staging)))
}
