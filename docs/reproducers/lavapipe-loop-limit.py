"""lavapipe 22.3 ends a shader's loop after 65,535 turns.

Needs the vulkan package, and glslangValidator on PATH. Choose the driver with VK_DRIVER_FILES.
"""

import subprocess
import tempfile
from pathlib import Path

import vulkan as vk

TURNS = 100_000
SHADER = """#version 450
layout(binding = 0) buffer Data { float turns, one, sum; };
void main() {
  float total = 0;
  for (int i = 0; i < int(turns); i++) total += one;
  sum = total;
}"""

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "loop.comp").write_text(SHADER)
    subprocess.run(["glslangValidator", "-V", "loop.comp"], cwd=folder, check=True)
    code = Path(folder, "comp.spv").read_bytes()

instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(), None)
queues = [vk.VkDeviceQueueCreateInfo(queueCount=1, pQueuePriorities=[1.0])]
physical = vk.vkEnumeratePhysicalDevices(instance)[0]
device = vk.vkCreateDevice(physical, vk.VkDeviceCreateInfo(pQueueCreateInfos=queues), None)


def create(kind, **fields):
    info = getattr(vk, f"Vk{kind}CreateInfo")(**fields)
    return getattr(vk, f"vkCreate{kind}")(device, info, None)


buffer = create("Buffer", size=64, usage=vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)
# lavapipe has one memory type, which the host can map.
memory = vk.vkAllocateMemory(device, vk.VkMemoryAllocateInfo(allocationSize=4096), None)
vk.vkBindBufferMemory(device, buffer, memory, 0)
data = memoryview(vk.vkMapMemory(device, memory, 0, 12, 0)).cast("f")
data[0], data[1] = TURNS, 1

storage, compute = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_SHADER_STAGE_COMPUTE_BIT
bindings = [vk.VkDescriptorSetLayoutBinding(0, storage, 1, compute)]
layouts = [create("DescriptorSetLayout", pBindings=bindings)]
pool = create("DescriptorPool", maxSets=1, pPoolSizes=[vk.VkDescriptorPoolSize(storage, 1)])
wanted = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=layouts)
sets = vk.vkAllocateDescriptorSets(device, wanted)
bound = [vk.VkDescriptorBufferInfo(buffer, 0, 64)]
write = vk.VkWriteDescriptorSet(
    dstSet=sets[0], descriptorCount=1, descriptorType=storage, pBufferInfo=bound
)
vk.vkUpdateDescriptorSets(device, 1, [write], 0, None)

layout = create("PipelineLayout", pSetLayouts=layouts)
module = create("ShaderModule", codeSize=len(code), pCode=code)
stage = vk.VkPipelineShaderStageCreateInfo(stage=compute, module=module, pName="main")
info = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
pipeline = vk.vkCreateComputePipelines(device, None, 1, [info], None)[0]

wanted = vk.VkCommandBufferAllocateInfo(commandPool=create("CommandPool"), commandBufferCount=1)
commands, point = vk.vkAllocateCommandBuffers(device, wanted)[0], vk.VK_PIPELINE_BIND_POINT_COMPUTE
vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
vk.vkCmdBindPipeline(commands, point, pipeline)
vk.vkCmdBindDescriptorSets(commands, point, layout, 0, 1, sets, 0, None)
vk.vkCmdDispatch(commands, 1, 1, 1)
vk.vkEndCommandBuffer(commands)
queue = vk.vkGetDeviceQueue(device, 0, 0)
vk.vkQueueSubmit(queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], None)
vk.vkQueueWaitIdle(queue)
assert data[2] == TURNS, f"{TURNS} ones sum to {data[2]:.0f}"
