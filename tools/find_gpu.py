"""Exit with 0 if Vulkan lists a hardware GPU. A script, as a broken driver can crash its host."""

import ctypes
import struct
import sys

INSTANCE_CREATE_INFO = 1
HARDWARE_DEVICE_TYPES = {1, 2, 3}  # Integrated, discrete and virtual.
DEVICE_TYPE_OFFSET = 16  # In VkPhysicalDeviceProperties.


def has_hardware_gpu() -> bool:
    vulkan = ctypes.CDLL("libvulkan.so.1")
    create_info = ctypes.create_string_buffer(struct.pack("i", INSTANCE_CREATE_INFO), 64)
    instance = ctypes.c_void_p()
    if vulkan.vkCreateInstance(create_info, None, ctypes.byref(instance)) != 0:
        return False
    devices = (ctypes.c_void_p * 64)()
    count = ctypes.c_uint32(len(devices))
    if vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices) < 0:
        return False
    for device in devices[: count.value]:
        properties = ctypes.create_string_buffer(4096)
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(device), properties)
        if struct.unpack_from("i", properties, DEVICE_TYPE_OFFSET)[0] in HARDWARE_DEVICE_TYPES:
            return True
    return False


if __name__ == "__main__":
    sys.exit(0 if has_hardware_gpu() else 1)
