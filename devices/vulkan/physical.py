"""Finds a physical device and reads what it reports."""

import os
import re
import struct
from typing import Any, Literal

from xconform.devices.device import Facts, Unavailable
from xconform.devices.memory import usable_memory
from xconform.devices.vulkan.binding import (
    VulkanError,
    call,
    chain,
    extension_function,
    newer_structure,
    pointer,
    text,
    vk,
)
from xconform.devices.vulkan.capabilities import Capabilities, MatrixShape
from xconform.kernels import DType

_API = 1 << 22 | 3 << 12
_GET_A_DRIVER = (
    "install your GPU's Vulkan driver, or for a software one mesa-vulkan-drivers (Debian, Ubuntu, "
    "Fedora) or mesa-lavapipe (conda-forge)"
)
_PUSH, _MATRIX, _BF16 = (
    f"VK_KHR_{name}" for name in ("push_descriptor", "cooperative_matrix", "shader_bfloat16")
)
_MATRIX2 = "VK_NV_cooperative_matrix2"
# Without one of these, timestamps of different submissions need not be comparable.
_CALIBRATED = ("VK_KHR_calibrated_timestamps", "VK_EXT_calibrated_timestamps")
# The loader hides a driver such as MoltenVK without the first, which must be given the second.
_ENUMERATION, _SUBSET = "VK_KHR_portability_enumeration", "VK_KHR_portability_subset"
_ENUMERATE_PORTABILITY = 1
_TRIED = r"NVIDIA H[12]00|llvmpipe"
_AMD = 0x1002
_KINDS: dict[int, Literal["integrated", "discrete", "software"]] = {
    1: "integrated",
    2: "discrete",
    4: "software",
}
_BF16_NUMBER = 1000141000  # both its VkComponentTypeKHR and the sType of its features
# The sTypes of VK_NV_cooperative_matrix2, and the places of the features that coopmat2 uses.
_MATRIX2_FEATURES, _MATRIX2_SHAPE, _MATRIX2_PROPERTIES = range(1000593000, 1000593003)
_MATRIX2_FLAGS = {
    "cooperativeMatrixWorkgroupScope": 0,
    "cooperativeMatrixFlexibleDimensions": 1,
    "cooperativeMatrixPerElementOperations": 4,
    "cooperativeMatrixTensorAddressing": 5,
}
_FLEXIBLE_DIMENSIONS = struct.Struct("IP10I")
# By VkComponentTypeKHR: (A, B, C, result).
_PRODUCTS: dict[tuple[int, ...], DType] = {
    (0, 0, 1, 1): DType.F16,
    (_BF16_NUMBER, _BF16_NUMBER, 1, 1): DType.BF16,
    (3, 3, 5, 5): DType.I8,
}
_FEATURES = {
    "Vulkan11": ("storageBuffer16BitAccess",),
    "Vulkan12": (
        "timelineSemaphore",
        "storageBuffer8BitAccess",
        "shaderFloat16",
        "shaderInt8",
        "vulkanMemoryModel",
    ),
    "Vulkan13": ("subgroupSizeControl", "computeFullSubgroups", "maintenance4"),
}


def create_instance() -> Any:
    application = vk.VkApplicationInfo(pApplicationName="xconform", apiVersion=_API)
    listed = vk.vkEnumerateInstanceExtensionProperties(None)
    portable = any(text(extension.extensionName) == _ENUMERATION for extension in listed)
    info = vk.VkInstanceCreateInfo(
        flags=_ENUMERATE_PORTABILITY * portable,
        pApplicationInfo=application,
        ppEnabledExtensionNames=[_ENUMERATION] if portable else None,
    )
    created = vk.ffi.new("VkInstance*")
    try:
        call("vkCreateInstance", pointer(info), vk.ffi.NULL, created)
    except VulkanError as error:
        raise Unavailable(f"there is no Vulkan driver ({error}): {_GET_A_DRIVER}") from error
    return created[0]


def _handle(instance: Any, index: int) -> Any:
    count = vk.ffi.new("uint32_t*")
    # With drivers installed for hardware that is absent, this fails instead of counting none.
    if vk.lib.vkEnumeratePhysicalDevices(instance, count, vk.ffi.NULL) < 0 or not count[0]:
        raise Unavailable(f"no Vulkan driver finds a device: {_GET_A_DRIVER}")
    handles = vk.ffi.new("VkPhysicalDevice[]", count[0])
    call("vkEnumeratePhysicalDevices", instance, count, handles)
    if index >= count[0]:
        names = (text(vk.vkGetPhysicalDeviceProperties(one).deviceName) for one in handles)
        listed = ", ".join(f"vulkan:{i} is {name}" for i, name in enumerate(names))
        raise Unavailable(f"there is no vulkan:{index}; {listed}")
    return handles[index]


def _dotted(version: int) -> str:
    return f"{version >> 22}.{version >> 12 & 0x3FF}.{version & 0xFFF}"


class Physical:
    """One physical device. Raises `Unavailable` if it is absent or too old."""

    def __init__(self, instance: Any, index: int) -> None:
        self.instance, self.handle = instance, _handle(instance, index)
        listed = vk.vkEnumerateDeviceExtensionProperties(self.handle, None)
        self._offered = {text(extension.extensionName) for extension in listed}
        self._general = vk.vkGetPhysicalDeviceProperties(self.handle)
        self.name, self.limits = text(self._general.deviceName), self._general.limits
        if self._general.apiVersion < _API or _PUSH not in self._offered:
            raise Unavailable(
                f"Vulkan 1.3 with {_PUSH} is needed, which {self.name} (Vulkan "
                f"{_dotted(self._general.apiVersion)}) lacks: update its driver"
            )
        calibrated = [name for name in _CALIBRATED if name in self._offered][:1]
        wanted = (_PUSH, _MATRIX, _MATRIX2, _BF16, _SUBSET, *calibrated)
        self.extensions = [name for name in wanted if name in self._offered]
        self.memory = vk.vkGetPhysicalDeviceMemoryProperties(self.handle)
        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(self.handle)
        # Among equals, a family without graphics: its queues are the ones that run side by side.
        self.queues, _, self.timestamp_bits, self.family = max(
            (family.queueCount, -family.queueFlags, family.timestampValidBits, number)
            for number, family in enumerate(families)
            if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT
        )
        self.compares_timestamps = bool(calibrated and self.timestamp_bits)
        stages = self._properties("Vulkan13Properties").requiredSubgroupSizeStages
        self.fixes_subgroup_size = bool(stages & vk.VK_SHADER_STAGE_COMPUTE_BIT)
        self.features: list[Any] = []
        """Structures that enable exactly the features in `capabilities`."""
        self.capabilities = self._capabilities()

    def _properties(self, name: str) -> Any:
        head, wanted = vk.VkPhysicalDeviceProperties2(), getattr(vk, f"VkPhysicalDevice{name}")()
        vk.lib.vkGetPhysicalDeviceProperties2(self.handle, chain(head, wanted))
        return wanted

    def _query(self, *structures: Any) -> Any:
        head = vk.VkPhysicalDeviceFeatures2()
        vk.lib.vkGetPhysicalDeviceFeatures2(self.handle, chain(head, *structures))
        return head

    def _enable(self, structure: str, *names: str) -> set[str]:
        make = getattr(vk, f"VkPhysicalDevice{structure}")
        self._query(offered := make())
        found = {name for name in names if getattr(offered, name)}
        self.features.append(make(**dict.fromkeys(found, True)))
        return found

    def _enable_newer(self, kind: int, places: dict[str, int]) -> set[str]:
        """Features that the binding predates, by their places among a structure's flags."""
        (asked, offered), (enabled, flags) = newer_structure(kind), newer_structure(kind)
        self._query(asked)
        for place in places.values():
            flags[place] = offered[place]
        self.features.append(enabled)
        return {name for name, place in places.items() if flags[place]}

    def _enable_features(self) -> frozenset[str]:
        found = {"shaderFloat64"} if self._query().features.shaderFloat64 else set()
        self.features.append(vk.VkPhysicalDeviceFeatures2())
        self.features[0].features.shaderFloat64 = bool(found)
        for version, names in _FEATURES.items():
            found |= self._enable(f"{version}Features", *names)
        if _MATRIX in self.extensions:
            found |= self._enable("CooperativeMatrixFeaturesKHR", "cooperativeMatrix")
        if _BF16 in self.extensions:
            flags = {"shaderBFloat16Type": 0, "shaderBFloat16CooperativeMatrix": 2}
            found |= self._enable_newer(_BF16_NUMBER, flags)
        if _MATRIX2 in self.extensions:
            found |= self._enable_newer(_MATRIX2_FEATURES, _MATRIX2_FLAGS)
        return frozenset(found)

    def _shapes(self) -> tuple[MatrixShape, ...]:
        if _MATRIX not in self.extensions:
            return ()
        # The package's own wrapper leaves sType unset.
        query = extension_function(
            self.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        )
        query(self.handle, count := vk.ffi.new("uint32_t*"), vk.ffi.NULL)
        blank = {"sType": vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR}
        listed = vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", [blank] * count[0])
        query(self.handle, count, listed)
        return tuple(
            MatrixShape(one.MSize, one.NSize, one.KSize, dtype)
            for one in listed
            if (dtype := _PRODUCTS.get((one.AType, one.BType, one.CType, one.ResultType)))
            and one.scope == vk.VK_SCOPE_SUBGROUP_KHR
            and not one.saturatingAccumulation
        )

    def _workgroup_shapes(self) -> tuple[MatrixShape, ...]:
        if _MATRIX2 not in self.extensions:
            return ()
        query = extension_function(
            self.instance,
            "vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV",
            "VkResult(*)(VkPhysicalDevice, uint32_t*, void*)",
        )
        query(self.handle, count := vk.ffi.new("uint32_t*"), vk.ffi.NULL)
        listed = bytearray(_FLEXIBLE_DIMENSIONS.pack(_MATRIX2_SHAPE, *[0] * 11) * count[0])
        query(self.handle, count, vk.ffi.from_buffer(listed))
        entries = _FLEXIBLE_DIMENSIONS.iter_unpack(listed)
        return tuple(
            MatrixShape(m, n, k, dtype, threads)
            for _, _, m, n, k, *types, saturating, scope, threads in entries
            if (dtype := _PRODUCTS.get(tuple(types)))
            and scope == vk.VK_SCOPE_WORKGROUP_KHR
            and not saturating
        )

    def _workgroup_matrix_limits(self) -> tuple[int, int]:
        """The longest side of a matrix, and the shared memory that the driver reserves."""
        if _MATRIX2 not in self.extensions:
            return 0, 0
        head = vk.VkPhysicalDeviceProperties2()
        wanted, limits = newer_structure(_MATRIX2_PROPERTIES)
        vk.lib.vkGetPhysicalDeviceProperties2(self.handle, chain(head, wanted))
        return limits[1], limits[2]

    def _capabilities(self) -> Capabilities:
        limits = self.limits
        v11, v12 = self._properties("Vulkan11Properties"), self._properties("Vulkan12Properties")
        controls = (
            f"{control}Float{width}"
            for control in ("DenormPreserve", "SignedZeroInfNanPreserve", "RoundingModeRTE")
            for width in (16, 32, 64)
        )
        longest_side, reserved_bytes = self._workgroup_matrix_limits()
        return Capabilities(
            name=self.name,
            kind=_KINDS.get(self._general.deviceType, "unknown"),
            cores=self._cores(),
            features=self._enable_features(),
            float_controls=frozenset(name for name in controls if getattr(v12, f"shader{name}")),
            shapes=self._shapes(),
            subgroup_size=v11.subgroupSize,
            threads=min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
            shared_bytes=limits.maxComputeSharedMemorySize,
            grid=tuple(limits.maxComputeWorkGroupCount),
            binding_bytes=limits.maxStorageBufferRange,
            binding_alignment=limits.minStorageBufferOffsetAlignment,
            allocation_bytes=min(
                v11.maxMemoryAllocationSize, self._properties("Vulkan13Properties").maxBufferSize
            ),
            # Cooperative matrix begins with RDNA3, and RDNA4 differs from it by having fp8.
            inexact_matrix_units=self._general.vendorID == _AMD
            and _MATRIX in self._offered
            and "VK_EXT_shader_float8" not in self._offered,
            workgroup_shapes=self._workgroup_shapes(),
            longest_matrix_side=longest_side,
            reserved_shared_bytes=reserved_bytes,
        )

    def _cores(self) -> int | None:
        if "VK_NV_shader_sm_builtins" in self._offered:
            return int(self._properties("ShaderSMBuiltinsPropertiesNV").shaderSMCount)
        if "VK_AMD_shader_core_properties2" in self._offered:
            return int(self._properties("ShaderCoreProperties2AMD").activeComputeUnitCount)
        return None

    def facts(self) -> Facts:
        can, v12 = self.capabilities, self._properties("Vulkan12Properties")
        driver, info = text(v12.driverName), text(v12.driverInfo)
        versions = {"vulkan": _dotted(self._general.apiVersion)}
        # Each vendor packs driverVersion in its own way, and older lavapipes leave it at 1.
        if version := re.search(r"\d+(\.\d+)+", info):
            versions[driver.lower()] = version[0]
        heaps = list(self.memory.memoryHeaps)[: self.memory.memoryHeapCount]
        memory = max(h.size for h in heaps if h.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
        if can.kind == "software":
            memory = min(memory, usable_memory())
        return Facts(
            name=self.name,
            driver=f"{driver} {info}",
            kind=can.kind,
            cores=(os.cpu_count() if can.kind == "software" else can.cores) or 1,
            memory=memory,
            matrix_units=tuple(dict.fromkeys(shape.dtype for shape in can.shapes)),
            versions=versions,
            details={
                "subgroup size": str(can.subgroup_size),
                "compute queues": str(self.queues),
                "cooperative matrix": ", ".join(map(str, can.shapes)) or "none",
            },
            untried="" if re.search(_TRIED, self.name) else "this GPU",
        )
