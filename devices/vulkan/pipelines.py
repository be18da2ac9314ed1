"""Compute pipelines from the shipped SPIR-V, and the commands that run one."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from xconform.devices.vulkan.binding import extension_function, pointer, vk
from xconform.devices.vulkan.capabilities import Capabilities
from xconform.devices.vulkan.context import Context
from xconform.devices.vulkan.memory import Buffer
from xconform.devices.vulkan.scheduler import order
from xconform.kernels.reference import glsl

SPIRV = Path(glsl.__file__).with_name("spirv")
_PUSH_BYTES = 128  # the least that Vulkan allows
_BINDINGS = 4
_MAGIC = array("I", [0x07230203]).tobytes()
_FULL_SUBGROUPS = 2  # the binding has no value for this flag
_OP_EXECUTION_MODE, _OP_EXECUTION_MODE_ID, _OP_CAPABILITY, _HEADER_WORDS = 16, 331, 17, 5
# SPIR-V's numbers for the capability and the execution mode.
_CONTROLS = {
    "DenormPreserve": (4464, 4459),
    "SignedZeroInfNanPreserve": (4466, 4461),
    "RoundingModeRTE": (4467, 4462),
}


@dataclass(frozen=True)
class Variant:
    spirv: Path
    float_controls: tuple[str, ...] = ()
    constants: tuple[int, ...] = ()
    full_subgroups: bool = False


class Binding(NamedTuple):
    buffer: Any
    offset: int
    range: int

    @staticmethod
    def of(buffer: Buffer) -> Binding:
        return Binding(buffer.block.handle, buffer.block.offset, buffer.size)


class Dispatch(NamedTuple):
    pipeline: Any
    bindings: Sequence[Binding]
    push: bytes
    grid: tuple[int, int, int]

    def check(self, can: Capabilities) -> None:
        """Drivers do not check, and what they do past a limit is undefined."""
        if not 1 <= len(self.bindings) <= _BINDINGS or len(self.push) > _PUSH_BYTES:
            raise ValueError(
                f"a shader gets 1 to {_BINDINGS} buffers and up to {_PUSH_BYTES} bytes of constants"
            )
        if not all(0 < binding.range <= can.binding_bytes for binding in self.bindings):
            raise ValueError(f"a bound buffer must have 1 to {can.binding_bytes} bytes")
        if any(groups > most for groups, most in zip(self.grid, can.grid, strict=True)):
            raise ValueError(f"the grid {self.grid} is past the device's limit of {can.grid}")


def with_float_controls(code: bytes, controls: Iterable[str]) -> bytes:
    """Add execution modes to a module. They cannot be specialised, and devices differ in them."""
    words, at = array("I", code), _HEADER_WORDS
    while words[at] & 0xFFFF not in (_OP_EXECUTION_MODE, _OP_EXECUTION_MODE_ID):
        at += words[at] >> 16
    entry, capabilities, modes = words[at + 1], array("I"), array("I")
    for control in controls:
        name, _, width = control.partition("Float")
        capability, mode = _CONTROLS[name]
        capabilities.extend([2 << 16 | _OP_CAPABILITY, capability])
        modes.extend([4 << 16 | _OP_EXECUTION_MODE, entry, mode, int(width)])
    header, start = words[:_HEADER_WORDS], words[_HEADER_WORDS:at]
    return (header + capabilities + start + modes + words[at:]).tobytes()


class Pipelines:
    """Each variant is compiled when it is first needed."""

    def __init__(self, context: Context) -> None:
        self._context, self._lock = context, Lock()
        self._compiled: dict[Variant, Any] = {}
        self._push = extension_function(context.physical.instance, "vkCmdPushDescriptorSetKHR")
        stage, kind = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
        bindings = vk.VkDescriptorSetLayoutCreateInfo(
            flags=vk.VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR,
            pBindings=[
                vk.VkDescriptorSetLayoutBinding(i, kind, 1, stage) for i in range(_BINDINGS)
            ],
        )
        layout = vk.VkPipelineLayoutCreateInfo(
            pSetLayouts=[context.create("DescriptorSetLayout", bindings)],
            pPushConstantRanges=[vk.VkPushConstantRange(stageFlags=stage, size=_PUSH_BYTES)],
        )
        self._layout = context.create("PipelineLayout", layout)
        self._buffers = vk.ffi.new("VkDescriptorBufferInfo[]", _BINDINGS)
        write = {"sType": vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, "descriptorType": kind}
        self._writes = vk.ffi.new(
            "VkWriteDescriptorSet[]",
            [
                {**write, "dstBinding": i, "descriptorCount": 1, "pBufferInfo": self._buffers + i}
                for i in range(_BINDINGS)
            ],
        )

    def get(self, variant: Variant) -> Any:
        with self._lock:
            if variant not in self._compiled:
                self._compiled[variant] = self._compile(variant)
            return self._compiled[variant]

    def record(self, dispatches: Iterable[Dispatch], commands: Any) -> None:
        """The scheduler calls this from one thread at a time."""
        lib, compute = vk.lib, vk.VK_PIPELINE_BIND_POINT_COMPUTE
        stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
        for number, (pipeline, bindings, push, grid) in enumerate(dispatches):
            if number:  # it may read a packed copy, or share a binding with the one before
                order(commands)
            self._buffers[0 : len(bindings)] = bindings
            lib.vkCmdBindPipeline(commands, compute, pipeline)
            self._push(commands, compute, self._layout, 0, len(bindings), self._writes)
            padded = push.ljust(_PUSH_BYTES, b"\0")
            lib.vkCmdPushConstants(commands, self._layout, stage, 0, _PUSH_BYTES, padded)
            lib.vkCmdDispatch(commands, *grid)

    def _compile(self, variant: Variant) -> Any:
        context, none = self._context, vk.ffi.NULL
        code = variant.spirv.read_bytes()
        if len(code) % 4 or not code.startswith(_MAGIC):
            raise ValueError(f"{variant.spirv} is not SPIR-V: compile it with glslang -V")
        if variant.float_controls:
            code = with_float_controls(code, variant.float_controls)
        module = context.create(
            "ShaderModule", vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
        )
        values = vk.ffi.new("uint32_t[]", variant.constants)
        constants = vk.VkSpecializationInfo(
            pMapEntries=[vk.VkSpecializationMapEntry(i, 4 * i, 4) for i in range(len(values))],
            dataSize=vk.ffi.sizeof(values),
            pData=values,
        )
        size = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(
            requiredSubgroupSize=context.physical.capabilities.subgroup_size
        )
        stage = vk.VkPipelineShaderStageCreateInfo(
            pNext=size if variant.full_subgroups and context.physical.fixes_subgroup_size else None,
            flags=_FULL_SUBGROUPS * variant.full_subgroups,
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName="main",
            pSpecializationInfo=constants if variant.constants else None,
        )
        info = vk.VkComputePipelineCreateInfo(stage=stage, layout=self._layout)
        arguments = (none, 1, pointer(info), none)
        pipeline = context.made("VkPipeline", "vkCreateComputePipelines", *arguments)
        context.destroy(module, "vkDestroyShaderModule")
        return context.own(pipeline, "vkDestroyPipeline")
